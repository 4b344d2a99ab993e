// Dialogs that ask first, and keep what was typed when the server refuses it.

document.addEventListener("click", ({ target }) => {
  const opener = target.closest("[data-opens]");
  if (opener) document.getElementById(opener.dataset.opens).showModal();
  if (target.closest("[data-closes]")) target.closest("dialog").close();
});

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.closest("dialog")) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  const error = form.querySelector(".error");
  try {
    const response = await fetch(form.getAttribute("action"), {
      method: "POST",
      body: new URLSearchParams(new FormData(form)),
    });
    if (response.redirected) return location.assign(response.url);
    error.textContent =
      response.status === 401
        ? "Your session has ended. Reload the page and sign in again."
        : (await response.json()).detail;
  } catch {
    error.textContent = "The server did not answer. Check whether it took effect before you try again.";
  }
  error.hidden = false;
  form.ariaBusy = null;
});

// A notice is for the moment after an action, not for a reload or a copied link.
const address = new URL(location.href);
if (address.searchParams.has("__done")) {
  address.searchParams.delete("__done");
  history.replaceState(null, "", address);
}
