// The reader's token stands after the # of the link, so it reaches no server's log.
const token = new URLSearchParams(location.hash.slice(1)).get("token");
const CHANGES = "../api/views/order_history/changes?freshness=true";
const PAGE = 20;
// The server sends something every five seconds.
const SILENCE = 12_000;

const orders = new Map();
let shown = PAGE;
let loaded = false;
let lastId = "0-0"; // This asks for every row first.

const find = (selector, within = document) => within.querySelector(selector);

function say(kind, text) {
  Object.assign(find("#state"), { className: kind, textContent: text });
}

function progressOf(order) {
  if (order.status === "FAILED") {
    if (order.payment_status === "declined") return "Your payment was declined.";
    const refund = order.payment_status === "refunded" ? " You have been refunded." : "";
    return `We could not complete this order.${refund}`;
  }
  if (order.status === "ROLLING_BACK") return "This order is being cancelled.";
  if (order.shipment_status) {
    // A carrier may report any status, such as OUT_FOR_DELIVERY.
    const status = order.shipment_status.toLowerCase().replace(/[_-]/g, " ");
    const words = status === "created" ? "On its way" : status[0].toUpperCase() + status.slice(1);
    return order.shipment_location ? `${words}: ${order.shipment_location}` : `${words}.`;
  }
  return order.payment_status === "captured" ? "Paid. We are packing it." : "We have your order.";
}

function card(order) {
  const item = find("#order").content.firstElementChild.cloneNode(true);
  const money = new Intl.NumberFormat(undefined, { style: "currency", currency: order.currency });
  const placed = order.placed_at && new Date(order.placed_at);
  item.dataset.key = order.key;
  item.dataset.status = order.status ?? "";
  item.classList.toggle("failed", ["FAILED", "ROLLING_BACK"].includes(order.status));
  find(".reference", item).textContent = order.reference ?? order.key;
  find("time", item).textContent =
    placed?.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" }) ?? "";
  find(".total", item).textContent = money.format(order.total);
  find(".lines", item).textContent = order.lines
    .map((line) => `${line.quantity} × ${line.name ?? line.sku}`)
    .join(" · ");
  find(".progress", item).textContent = progressOf(order);
  [true, order.payment_status === "captured", order.shipment_status].forEach((done, step) =>
    find(".steps", item).children[step].classList.toggle("done", Boolean(done)),
  );
  return item;
}

function draw() {
  // An order that names no time counts as new, and of those the last to arrive comes first.
  const time = (order) => Date.parse(order.placed_at) || Number.MAX_VALUE;
  const newestFirst = [...orders.values()].reverse().sort((a, b) => time(b) - time(a));
  find("#orders").replaceChildren(...newestFirst.slice(0, shown).map(card));
  find("#empty").hidden = !loaded || orders.size > 0;
  find("#more").hidden = orders.size <= shown;
}

// Returns whether there is anything new to draw.
function take(event) {
  const lines = event.split("\n").map((line) => line.split(/: (.*)/s));
  const { id, event: kind, data } = Object.fromEntries(lines);
  lastId = id ?? lastId;
  if (!data) return false;
  const body = JSON.parse(data);
  if (kind === "freshness") {
    const since = body.as_of ? ` as of ${new Date(body.as_of).toLocaleTimeString()}` : "";
    if (body.fresh) say("live", "Live");
    else say("waiting", `Behind: this shows your orders${since}`);
    const first = !loaded;
    loaded ||= body.fresh;
    return first;
  }
  if (kind === "reset") orders.clear();
  else if (body.row) orders.set(body.key, body.row);
  else orders.delete(body.key);
  return true;
}

// EventSource cannot send a token, so the stream is read by hand. Returns false if it is refused.
async function listen() {
  const giveUp = new AbortController();
  let timer = setTimeout(() => giveUp.abort(), SILENCE);
  const headers = { Authorization: `Bearer ${token}`, "Last-Event-ID": lastId };
  const answer = await fetch(CHANGES, { headers, signal: giveUp.signal });
  if (!answer.ok) return ![401, 403].includes(answer.status);
  const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    clearTimeout(timer);
    timer = setTimeout(() => giveUp.abort(), SILENCE);
    const events = (rest + read.value).split("\n\n");
    rest = events.pop();
    if (events.filter(take).length) draw();
  }
  return true;
}

find("#more").addEventListener("click", () => {
  shown += PAGE;
  draw();
});
addEventListener("hashchange", () => location.reload());

while (await listen().catch(() => true)) {
  say("waiting", "Behind: reconnecting…");
  await new Promise((resolve) => setTimeout(resolve, 1000 + 1000 * Math.random()));
}
say("ended", token ? "This link has expired. Ask the shop for a new one." : "This link is not whole.");
