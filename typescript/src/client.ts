import createFetchClient, { type Client, type ClientOptions as FetchOptions } from "openapi-fetch";

export interface ClientOptions extends FetchOptions {
  baseUrl: string;
  /** An API key, or an access token. Keep it on your server. */
  key: string;
}

/** A client of the HTTP API. `Paths` is `paths`, as openapi-typescript writes it for your app. */
export function createClient<Paths extends object>({ key, ...options }: ClientOptions): Client<Paths> {
  const client = createFetchClient<Paths>(options);
  client.use({
    onRequest({ request }) {
      request.headers.set("Authorization", `Bearer ${key}`);
    },
  });
  return client;
}
