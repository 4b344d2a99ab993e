// Prints each call. Its step hangs or rejects, as its argument says.
import { serve } from "@hono/node-server";
import { Reject, stepHandler, type Call, type Step } from "orderloom";

const [secret, port, behaviour] = process.argv.slice(2);
const print = (call: Call) => console.log(JSON.stringify(call));

const label: Step<{ to: string }, { code: string }> = {
  async run(call) {
    print(call);
    if (behaviour === "hang") await new Promise(() => {});
    throw new Reject(`no carrier serves ${call.input.to}`);
  },
  undo: print,
};

const fetch = stepHandler({ secret, steps: { label } });
serve({ fetch, hostname: "127.0.0.1", port: Number(port) }, (at) => console.log("port", at.port));
