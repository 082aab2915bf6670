// What the script adds to the pages that the server draws: freshness, preferences, copying and the charts' gestures.
import { attachCharts } from "./chart.js";
import { attachForms } from "./forms.js";
import { go, inTurn, keepFresh, refresh, tell } from "./live.js";

const THEMES = ["auto", "light", "dark"];

// Browsers share cookies across a host's ports. So a preference lives there alone, and the server draws its button.
function remember(name, value) {
  document.cookie = `floodline-${name}=${encodeURIComponent(value)}; path=/; max-age=31536000; samesite=lax`;
}

async function copy(code) {
  getSelection().selectAllChildren(code);
  await navigator.clipboard.writeText(code.textContent);
  getSelection().removeAllRanges();
  tell("Copied.");
}

document.addEventListener("click", (event) => {
  const control = event.target.closest("[data-range], [data-copy], #theme, #zone, #toast button");
  if (!control || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  if (control.id === "theme") {
    const root = document.documentElement.dataset;
    root.theme = THEMES[(THEMES.indexOf(root.theme) + 1) % THEMES.length];
    control.textContent = `Theme: ${root.theme}`;
    remember("theme", root.theme);
  } else if (control.id === "zone") {
    remember("clock", control.value);
    refresh().then(() => document.querySelector("[data-reloads]") && location.reload());
  } else if (control.matches("[data-copy]")) {
    copy(control.previousElementSibling);
  } else if (control.matches("[data-range]")) {
    inTurn(() => go((document.getElementById(control.id) ?? control).href));
  } else {
    tell("");
  }
});

remember("zone", Intl.DateTimeFormat().resolvedOptions().timeZone);
if (document.querySelector("main [data-live]")) {
  addEventListener("popstate", refresh);
  attachForms();
  attachCharts();
  keepFresh();
}
