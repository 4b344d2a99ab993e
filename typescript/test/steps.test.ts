import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { Webhook } from "standardwebhooks";
import { Reject, RetryAfter, stepHandler, type Call } from "../src/index.js";

interface Exchange {
  call: Call;
  step: { returns?: unknown; rejects?: string; retryAfter?: number; throws?: string };
  answer: { status: number; headers?: Record<string, string>; body?: unknown };
}

// The Python tests hold the engine to this same file.
const { secret, exchanges }: { secret: string; exchanges: Record<string, Exchange> } = JSON.parse(
  readFileSync("test/exchanges.json", "utf-8"),
);
const example = exchanges.succeeds?.call as Call;
const otherSecret = `whsec_${btoa("the secret of another service")}`;

function signed(call: Call, { by = secret, at = new Date(), body = JSON.stringify(call) } = {}) {
  const headers = {
    "webhook-id": call.idempotency_key,
    "webhook-timestamp": String(Math.floor(at.getTime() / 1000)),
    "webhook-signature": new Webhook(by).sign(call.idempotency_key, at, JSON.stringify(call)),
  };
  return new Request("http://127.0.0.1/steps", { method: "POST", headers, body });
}

for (const [name, { call, step, answer }] of Object.entries(exchanges)) {
  test(`a step that ${name}`, async () => {
    const calls: Call[] = [];
    function work(given: Call) {
      calls.push(given);
      if (step.rejects) throw new Reject(step.rejects);
      if (step.retryAfter) throw new RetryAfter(step.retryAfter);
      if (step.throws) throw new Error(step.throws);
      return step.returns;
    }
    const label = { run: () => assert.fail("an undo has run the step"), [call.work]: work };
    const response = await stepHandler({ secret, steps: { label }, onError() {} })(signed(call));

    assert.deepEqual(calls, [call]);
    assert.equal(response.status, answer.status);
    assert.equal(response.headers.get("Retry-After"), answer.headers?.["Retry-After"] ?? null);
    assert.deepEqual(response.body ? await response.json() : undefined, answer.body);
  });
}

const refused: Record<string, [Request, number]> = {
  "another secret": [signed(example, { by: otherSecret }), 401],
  "an old timestamp": [signed(example, { at: new Date(Date.now() - 600_000) }), 401],
  "a changed body": [signed(example, { body: JSON.stringify({ ...example, input: 1 }) }), 401],
  "no signature": [new Request("http://127.0.0.1/", { method: "POST", body: "{}" }), 401],
  "a huge body": [signed(example, { body: "x".repeat(5_000_000) }), 413],
  "a GET": [new Request("http://127.0.0.1/"), 405],
  "an unknown step": [signed({ ...example, step: "constructor" }), 404],
  "an undo that is not there": [signed({ ...example, work: "undo" }), 404],
};

for (const [name, [request, status]] of Object.entries(refused)) {
  test(`nothing runs for ${name}`, async () => {
    let runs = 0;
    const response = await stepHandler({ secret, steps: { label: { run: () => runs++ } } })(request);
    assert.deepEqual([response.status, runs], [status, 0]);
  });
}

test("an undo has succeeded whatever it returns", async () => {
  const handle = stepHandler({ secret, steps: { label: { run: () => 1, undo: () => ({ rows: 1n }) } } });
  const response = await handle(signed({ ...example, work: "undo" }));
  assert.deepEqual([response.status, await response.json()], [200, { result: null }]);
});

test("either of two secrets is taken", async () => {
  const handle = stepHandler({ secret: [otherSecret, secret], steps: { label: { run: () => 1 } } });
  for (const by of [secret, otherSecret]) {
    assert.equal((await handle(signed(example, { by }))).status, 200);
  }
});

test("a missing secret is refused at once", () => {
  for (const missing of ["", "whsec_", undefined as unknown as string]) {
    assert.throws(() => stepHandler({ secret: missing, steps: {} }));
  }
});
