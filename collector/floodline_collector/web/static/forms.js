// Sends the page's actions without leaving it, once each, and says whether they worked.
import { refresh, settle, tell } from "./live.js";

const PATIENCE_MS = 30000;
const sending = new WeakSet();

async function send(form, button) {
  const response = await fetch(form.getAttribute("action"), {
    method: "POST",
    headers: { Accept: "application/json" },
    body: new URLSearchParams(new FormData(form, button)),
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch(() => null);
  if (response?.ok) {
    form.closest(":popover-open")?.hidePopover();
    form.reset();
    tell(form.dataset.done);
  } else {
    const refusal = response?.status === 401 ? "you are no longer signed in." : (await response?.json().catch(() => null))?.error;
    const text = refusal ? `That was not done: ${refusal}` : "The collector did not answer, so that may not have been done.";
    // A dialog lies over everything else.
    if (form.closest(":popover-open")) form.querySelector("output").value = text;
    else tell(text, true);
  }
  await refresh();
}

export function attachForms() {
  document.addEventListener("click", (event) => {
    const button = event.target.closest("main form[method=post] button");
    // `detail` counts the clicks in a row. It is 0 for a key, which needs no aim.
    if (button && event.detail > (button.hasAttribute("aria-disabled") ? 0 : 1)) event.preventDefault();
  });
  document.addEventListener("beforetoggle", (event) => event.target.querySelectorAll("form button:not([type])").forEach(settle), true);
  document.addEventListener("submit", async (event) => {
    const form = event.target;
    if (!form.matches("[data-done]")) return;
    event.preventDefault();
    if (sending.has(form)) return;
    sending.add(form);
    await send(form, event.submitter).finally(() => sending.delete(form));
  });
}
