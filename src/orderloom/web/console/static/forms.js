// Dialogs that ask first, and forms that stay on their page when the server refuses them.

const NOTICE_MS = 10_000;

// The page goes on changing under a notice, so one that stayed would soon be untrue.
function expire(notice) {
  setTimeout(() => notice.remove(), NOTICE_MS);
}

function refuse(form, text) {
  let error = form.querySelector(".error");
  if (!error) {
    document.querySelector(".notice")?.remove();
    error = Object.assign(document.createElement("p"), { className: "notice bad", role: "alert" });
    document.querySelector("main").before(error);
    error.scrollIntoView({ block: "nearest" });
    expire(error);
  }
  error.textContent = text;
  error.hidden = false;
}

document.addEventListener("click", ({ target }) => {
  const opener = target.closest("[data-opens]");
  if (opener) document.getElementById(opener.dataset.opens).showModal();
  if (target.closest("[data-closes]")) target.closest("dialog").close();
});

// A disabled fieldset is neither shown nor sent.
document.addEventListener("change", ({ target }) => {
  if (!target.matches("[data-picks]")) return;
  for (const set of target.form.querySelectorAll("fieldset")) set.disabled = set.name !== target.value;
});

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post" || !form.closest("main[data-refresh]")) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  try {
    const response = await fetch(form.getAttribute("action"), {
      method: "POST",
      body: new URLSearchParams(new FormData(form)),
    });
    if (response.redirected) return location.assign(response.url);
    const ended = "Your session has ended. Reload the page and sign in again.";
    refuse(form, response.status === 401 ? ended : (await response.json()).detail);
  } catch {
    refuse(form, "The server did not answer. Check whether it took effect before you try again.");
  }
  form.ariaBusy = null;
});

// A notice is for the moment after an action, not for a reload or a copied link.
const address = new URL(location.href);
if (address.searchParams.has("__done")) {
  address.searchParams.delete("__done");
  history.replaceState(null, "", address);
}
document.querySelectorAll(".notice").forEach(expire);

// A page that the browser brings back from its history must take its forms again.
addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});
