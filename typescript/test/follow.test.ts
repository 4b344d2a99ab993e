import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { test } from "node:test";
import { followView, Refused } from "../src/index.js";

const FRESH = 'event: freshness\ndata: {"as_of":"2026-01-01T00:00:00Z","fresh":true}\n\n';
const row = (key: string, value: object | null, id: string) =>
  `data: ${JSON.stringify({ key, row: value })}\nid: ${id}\n\n`;

test("it goes on after each break, forgets its rows at a reset, and ends when refused", async (t) => {
  const answers = [
    `${row("a", { n: 1 }, "1-1")}${row("b", { n: 2 }, "1-2")}${FRESH}id: 1-5\n\ndata: {"cut`,
    503,
    `${row("a", null, "1-6")}${FRESH}`,
    `event: reset\ndata: {}\nid: 2-0\n\n${row("c", { n: 3 }, "2-1")}`,
    401,
  ];
  const asked: string[] = [];
  const server = createServer(({ headers }, response) => {
    asked.push(`${headers.authorization} ${headers["last-event-id"]}`);
    const answer = answers.shift();
    if (typeof answer === "number") response.writeHead(answer).end();
    else response.end(answer);
  }).listen(0, "127.0.0.1");
  t.after(() => server.close().closeAllConnections());
  await once(server, "listening");

  const baseUrl = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const seen: string[] = [];
  await assert.rejects(async () => {
    for await (const state of followView({ baseUrl, view: "v", token: () => `t${asked.length}` })) {
      const shown = `${[...state.rows.keys()]} ${state.fresh ? "fresh" : "stale"}`;
      if (shown !== seen.at(-1)) seen.push(shown);
    }
  }, Refused);

  assert.deepEqual(seen, ["a,b fresh", "a,b stale", "b fresh", "b stale", "c stale"]);
  const expected = ["t0 0-0", "t1 1-5", "t2 1-5", "t3 1-6", "t4 2-1"];
  assert.deepEqual(asked, expected.map((each) => `Bearer ${each}`));
});
