// This module imports nothing, so a page can load it without a bundler.

/** The server sends something every five seconds, so a longer silence is a dead connection. */
const SILENCE_MS = 12_000;
const EVERY_ROW_FIRST = "0-0";

export interface FollowOptions {
  baseUrl: string;
  view: string;
  /** A reader's token or, on a server, a key. A function is asked again for each connection. */
  token: string | (() => string | Promise<string>);
  /** Follow only the row with this key. */
  key?: string;
  /** Ends the loop, as `break` does. */
  signal?: AbortSignal;
}

export interface ViewState<Row> {
  /** By key. */
  rows: ReadonlyMap<string, Row>;
  /** False while the rows load, while the view is behind, and while the server is away. */
  fresh: boolean;
  /** The rows show every change from before this time. */
  asOf: string | null;
}

/** The server has refused in a way that trying again cannot mend, as for an expired token. */
export class Refused extends Error {
  constructor(
    readonly status: number,
    problem: string,
  ) {
    super(`Refused with ${status}: ${problem}`);
  }
}

/** Yields a view's rows whenever they change. It reconnects by itself, and misses no change. */
export async function* followView<Row = Record<string, unknown>>(
  options: FollowOptions,
): AsyncGenerator<ViewState<Row>, void> {
  const rows = new Map<string, Row>();
  let freshness: Omit<ViewState<Row>, "rows"> = { fresh: false, asOf: null };
  let lastId = EVERY_ROW_FIRST;

  while (!options.signal?.aborted) {
    for await (const events of connection(options, lastId)) {
      for (const { id, event, data } of events) {
        lastId = id ?? lastId;
        if (!data) continue;
        const body = JSON.parse(data);
        if (event === "freshness") {
          freshness = { fresh: body.fresh, asOf: body.as_of };
        } else if (event === "reset") {
          rows.clear();
          freshness = { fresh: false, asOf: null };
        } else if (body.row) {
          rows.set(body.key, body.row);
        } else {
          rows.delete(body.key);
        }
      }
      if (events.some((each) => each.data)) yield { rows: new Map(rows), ...freshness };
    }
    if (options.signal?.aborted) return;
    freshness = { ...freshness, fresh: false };
    yield { rows: new Map(rows), ...freshness };
    // At random, so that a server that comes back does not meet all its clients at once.
    await new Promise((resolve) => setTimeout(resolve, 500 + 1000 * Math.random()));
  }
}

type ServerEvent = Partial<Record<"id" | "event" | "data", string>>;

/** The events of one connection, until it breaks. An `EventSource` could not send the token. */
async function* connection(options: FollowOptions, lastId: string): AsyncGenerator<ServerEvent[]> {
  const { baseUrl, view, token, key, signal } = options;
  const query = new URLSearchParams({ freshness: "true", ...(key === undefined ? {} : { key }) });
  const url = `${baseUrl.replace(/\/$/, "")}/api/views/${encodeURIComponent(view)}/changes?${query}`;
  const hangUp = new AbortController();
  const abort = () => hangUp.abort();
  signal?.addEventListener("abort", abort);

  async function unlessSilent<T>(pending: Promise<T>): Promise<T> {
    const timer = setTimeout(abort, SILENCE_MS);
    return pending.finally(() => clearTimeout(timer));
  }

  try {
    const bearer = typeof token === "string" ? token : await token();
    const headers = { Authorization: `Bearer ${bearer}`, "Last-Event-ID": lastId };
    const answer = await unlessSilent(fetch(url, { headers, signal: hangUp.signal }));
    if (answer.status >= 500 || answer.status === 429) return;
    if (!answer.ok || !answer.body) throw new Refused(answer.status, await answer.text());
    const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", read; !(read = await unlessSilent(reader.read())).done; ) {
      const events = (rest + read.value).split("\n\n");
      rest = events.pop() ?? "";
      yield events.map(fieldsOf);
    }
  } catch (error) {
    if (error instanceof Refused) throw error;
  } finally {
    signal?.removeEventListener("abort", abort);
    abort();
  }
}

function fieldsOf(event: string): ServerEvent {
  return Object.fromEntries(event.split("\n").map((line) => line.split(/: (.*)/s)));
}
