import { Webhook } from "standardwebhooks";

const MAX_BODY_BYTES = 4 * 1024 * 1024;

/** One attempt at a step. It can come more than once. */
export interface Call<Input = unknown> {
  flow: string;
  step: string;
  work: "run" | "undo";
  order_id: string;
  attempt: number;
  /** The same for every attempt at this step. The undo has another. */
  idempotency_key: string;
  /** The forward step's idempotency key, so that an undo can void it. */
  run_key: string;
  input: Input;
}

export interface UndoCall<Input = unknown, Result = unknown> extends Call<Input> {
  /** Null if no attempt was seen to succeed. One may still have had its effect. */
  result: Result | null;
}

export interface Step<Input = unknown, Result = unknown> {
  run(call: Call<Input>): Result | Promise<Result>;
  undo?(call: UndoCall<Input, Result>): unknown;
}

export interface HandlerOptions {
  /** In its `whsec_` form. While you change it, give the old one and the new. */
  secret: string | readonly string[];
  /** By the name that the step has in its flow. */
  steps: Record<string, Step>;
  /** Gets what a step has thrown. The answer does not repeat it. */
  onError?: (error: unknown, call: Call) => void;
}

/** Throw it to roll the order back, with no retry. Clients see its message. */
export class Reject extends Error {}

/** Throw it to be called again after that time. This spends no attempt. */
export class RetryAfter extends Error {
  constructor(readonly seconds: number) {
    super(`Retry after ${seconds} s`);
  }
}

/** A fetch handler that runs the steps, for calls that are signed and under five minutes old. */
export function stepHandler(options: HandlerOptions): (request: Request) => Promise<Response> {
  const { steps, onError = logError } = options;
  const verifiers = [options.secret].flat().map((secret) => new Webhook(secret));

  return async (request) => {
    if (request.method !== "POST") return refusal(405, "Send a POST", { Allow: "POST" });
    const body = await textOf(request);
    if (body === null) return refusal(413, "The body is over 4 MiB");
    const call = verified(body, request.headers, verifiers);
    if (!call) return refusal(401, "The signature is wrong, or its timestamp is not of now");
    const step = Object.hasOwn(steps, call.step) ? steps[call.step] : undefined;
    const work = step?.[call.work];
    if (!work) return refusal(404, `There is no ${call.work} of a step named ${call.step}`);
    try {
      const result = await work.call(step, call);
      // What an undo returns is not used, and may be something that JSON cannot hold.
      return Response.json({ result: call.work === "run" ? (result ?? null) : null });
    } catch (error) {
      if (error instanceof Reject) return Response.json({ reject: error.message }, { status: 422 });
      if (error instanceof RetryAfter) {
        const seconds = Math.max(Math.ceil(error.seconds), 0);
        return new Response(null, { status: 429, headers: { "Retry-After": String(seconds) } });
      }
      onError(error, call);
      return refusal(500, "The step has failed");
    }
  };
}

function verified(body: string, headers: Headers, verifiers: Webhook[]): UndoCall | null {
  for (const verifier of verifiers) {
    try {
      return verifier.verify(body, Object.fromEntries(headers)) as UndoCall;
    } catch {
      // Another secret may fit.
    }
  }
  return null;
}

/** Null if it is too long. Anyone can send a body, and it is read before it can be verified. */
async function textOf(request: Request): Promise<string | null> {
  const reader = request.body?.getReader();
  const chunks: BlobPart[] = [];
  for (let size = 0, read; reader && !(read = await reader.read()).done; ) {
    size += read.value.length;
    if (size > MAX_BODY_BYTES) return null;
    chunks.push(read.value);
  }
  return new Blob(chunks).text();
}

function refusal(status: number, error: string, headers: HeadersInit = {}): Response {
  return Response.json({ error }, { status, headers });
}

function logError(error: unknown, { step, work, order_id }: Call): void {
  console.error("A step has failed:", { step, work, order_id }, error);
}
