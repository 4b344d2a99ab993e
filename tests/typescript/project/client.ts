import { createClient, followView } from "orderloom";
import type { paths } from "./orderloom.js";

const [baseUrl, key] = process.argv.slice(2);
const api = createClient<paths>({ baseUrl, key });
const path = { id: "cake-1" };

const placed = await api.PUT("/api/flows/cake/orders/{id}", {
  params: { path, query: { priority: 5 } },
  body: { flavour: "lemon", reference: "r-1" },
});
const paid = await api.POST("/api/flows/cake/orders/{id}/signals/paid", {
  params: { path },
  body: { cents: 1200 },
});

const following = { baseUrl, token: key, view: "cakes", key: path.id };
for await (const { rows, fresh } of followView<{ status: string }>(following)) {
  if (fresh && rows.get(path.id)?.status === "COMPLETE") break;
}
const order = (await api.GET("/api/flows/cake/orders/{id}", { params: { path } })).data!;
console.log(placed.response.status, paid.response.status, order.status, order.details.flavour);
