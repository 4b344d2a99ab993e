// An OpenID provider on loopback. Any login is taken, and what follows its "+" is its group.
import { createServer } from "node:http";
import Provider from "oidc-provider";

const { port, redirect, key } = JSON.parse(process.argv[2]);
const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "console", client_secret: "s3cret", redirect_uris: [redirect] }],
  jwks: { keys: [key] },
  cookies: { keys: ["only for this test"] },
  pkce: { required: () => true },
  claims: { profile: ["name"], email: ["email"], groups: ["groups"] },
  findAccount(_, sub) {
    const [name, ...groups] = sub.split("+");
    return { accountId: sub, claims: () => ({ sub, name, email: `${name}@example.com`, groups }) };
  },
});
createServer(provider.callback()).listen(port, "127.0.0.1", () => console.log("ready"));
