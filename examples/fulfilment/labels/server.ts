// Prints parcels' labels for the fulfilment example. It keeps them in memory.
import { serve } from "@hono/node-server";
import { Reject, stepHandler, type Step } from "orderloom";

/** By the step's idempotency key. A voided key stays, so that a late call prints nothing. */
const labels = new Map<string, string | "void">();

const label: Step<{ address: string }, string> = {
  run({ input, idempotency_key: key }) {
    if (/\bP\.?O\.? Box\b/i.test(input.address)) throw new Reject("no carrier serves a PO box");
    if (!labels.has(key)) {
      labels.set(key, `LBL-${key.slice(0, 8)}`);
      console.log("Printed", labels.get(key));
    }
    return labels.get(key)!;
  },
  undo({ run_key: key }) {
    console.log("Voided", labels.get(key) ?? "nothing");
    labels.set(key, "void");
  },
};

const fetch = stepHandler({ secret: process.env.LABELS_SECRET ?? "", steps: { label } });
serve({ fetch, hostname: "127.0.0.1", port: Number(process.env.PORT ?? 8100) }, ({ port }) =>
  console.log(`Listening on http://127.0.0.1:${port}`),
);
