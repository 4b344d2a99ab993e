// Keeps <main> up to date: fetches the page again and changes only what differs, so that focus,
// selection, scroll position and whatever is being typed all stay.

const main = document.querySelector("main[data-refresh]");
const indicator = document.getElementById("live");
const POINTER_REST_MS = 1500;
let paused = false;
let pointer = { target: null, movedAt: 0 };

// What a person is working with must not change under their hands.
function isInUse(element) {
  if (element.matches("dialog[open], select:focus")) return true;
  const aiming = performance.now() - pointer.movedAt < POINTER_REST_MS;
  return aiming && element.matches("tbody:has(> tr[id])") && element.contains(pointer.target);
}

function mustStay(node) {
  return node.matches?.("dialog[open], :has(dialog[open]), tr:has(:focus-visible)");
}

function update(node, fresh) {
  if (!(node instanceof Element)) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  if (node.isEqualNode(fresh) || isInUse(node)) return;
  if (!node.matches("details")) updateAttributes(node, fresh);
  updateChildren(node, fresh);
}

function updateAttributes(element, fresh) {
  for (const { name } of [...element.attributes]) {
    if (!fresh.hasAttribute(name)) element.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
}

// Children are paired by id, or else by tag and order. None is ever moved: that would blur it.
function updateChildren(element, fresh) {
  const kindOf = (node) => (node instanceof Element && node.getAttribute("id")) || node.nodeName;
  const content = (parent) => [...parent.childNodes].filter((node) => node.nodeValue?.trim() !== "");
  const old = content(element);
  const kept = new Set();
  let next = 0;
  for (const child of content(fresh)) {
    const found = old.findIndex((node, index) => index >= next && kindOf(node) === kindOf(child));
    if (found >= 0) {
      update(old[found], child);
      kept.add(old[found]);
      next = found + 1;
    } else {
      const space = child.previousSibling?.nodeValue?.trim() === "" ? " " : "";
      if (old[next]) old[next].before(space, child, " ");
      else element.append(space, child);
    }
  }
  for (const node of old) {
    if (!kept.has(node) && !mustStay(node)) node.remove();
  }
  element.normalize();
}

function show(state) {
  indicator.hidden = state === "Live" && !Number(main.dataset.refresh);
  indicator.dataset.state = indicator.textContent = state;
}

async function refresh() {
  try {
    const response = await fetch(location.href, {
      headers: { Accept: "text/html" },
      signal: AbortSignal.timeout(30_000),
    });
    if (response.redirected) {
      // The session has ended. Someone who is typing finds that out when they submit.
      if (!mustStay(main)) location.assign(response.url);
      return;
    }
    if (response.status >= 500) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (paused) return;
    update(main, page.querySelector("main"));
    document.title = page.title;
    show("Live");
  } catch {
    if (!paused) show("Offline");
  }
}

async function keepFresh() {
  let took = 0;
  while (Number(main.dataset.refresh)) {
    // A slow page is asked for less often, so that watching it never becomes the load.
    const rest = Math.max(main.dataset.refresh * 1000, Math.min(took * 4, 10_000));
    await new Promise((resolve) => setTimeout(resolve, rest));
    const began = performance.now();
    if (!paused && !document.hidden) await refresh();
    took = performance.now() - began;
  }
}

if (main) {
  indicator.addEventListener("click", () => {
    paused = !paused;
    show(paused ? "Paused" : "Live");
  });
  main.addEventListener("pointermove", ({ target, movementX, movementY }) => {
    if (movementX || movementY) pointer = { target, movedAt: performance.now() };
  });
  show("Live");
  keepFresh();
}
