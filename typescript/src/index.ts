export { createClient, type ClientOptions } from "./client.js";
export { followView, Refused, type FollowOptions, type ViewState } from "./follow.js";
export {
  Reject,
  RetryAfter,
  stepHandler,
  type Call,
  type HandlerOptions,
  type Step,
  type UndoCall,
} from "./steps.js";
