// The server draws every page. This keeps it fresh, and adds the preferences, copying and the chart's gestures.
import { attachChart, isDragging } from "./chart.js";

const REFRESH_MS = 2000;
const PATIENCE_MS = 15000;
const THEMES = ["auto", "light", "dark"];
const localZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
// What the server last sent for each region, so that one which has not changed is left alone.
const shown = new Map([...document.querySelectorAll("[data-live]")].map((region) => [region.id, region.innerHTML]));
let latestRequest = 0;

function remember(name, value) {
  document.cookie = `floodline-${name}=${encodeURIComponent(value)}; path=/; max-age=31536000; samesite=lax`;
}

function isInUse(region) {
  const selection = getSelection();
  const choosing = region.contains(document.activeElement) && document.activeElement.matches("select, input");
  const pressing = region.querySelector("a:active, button:active");
  return choosing || pressing || isDragging() || (!selection.isCollapsed && region.contains(selection.anchorNode));
}

function replaceRegion(region, fresh) {
  const focusable = () => [...region.querySelectorAll("a[href], button, [tabindex]")];
  const focused = focusable().indexOf(document.activeElement);
  const scrolled = [...region.querySelectorAll(".scrolls")].map((box) => box.scrollLeft);
  shown.set(region.id, fresh.innerHTML);
  region.replaceChildren(...fresh.childNodes);
  focusable()[focused]?.focus({ preventScroll: true });
  region.querySelectorAll(".scrolls").forEach((box, place) => (box.scrollLeft = scrolled[place] ?? 0));
}

async function refresh(asked = false) {
  const request = ++latestRequest;
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => null);
  const text = response?.ok ? await response.text().catch(() => null) : null;
  if (request !== latestRequest) return;
  // The session has ended, or the incident has been merged into another.
  if (response?.redirected) return location.replace(response.url);
  document.getElementById("stale").hidden = text !== null;
  if (text === null) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  document.title = page.title;
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const region = document.getElementById(fresh.id);
    if (region && shown.get(fresh.id) !== fresh.innerHTML && (asked || !isInUse(region))) replaceRegion(region, fresh);
  }
  document.dispatchEvent(new Event("refreshed"));
}

async function keepFresh() {
  if (!document.hidden) await refresh();
  setTimeout(keepFresh, REFRESH_MS);
}

function go(address) {
  if (location.pathname !== "/timeline") return location.assign(address);
  history.pushState(null, "", address);
  refresh(true);
}

function useZone(choice) {
  localStorage.setItem("zone", choice);
  remember("zone", choice === "UTC" ? "UTC" : localZone);
  document.getElementById("zone").textContent = `Time: ${choice}`;
}

document.addEventListener("click", async (event) => {
  const control = event.target.closest("[data-range], [data-copy], #theme, #zone");
  if (!control || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  if (control.id === "theme") {
    const root = document.documentElement.dataset;
    root.theme = THEMES[(THEMES.indexOf(root.theme) + 1) % THEMES.length];
    control.textContent = `Theme: ${root.theme}`;
    remember("theme", root.theme);
  } else if (control.id === "zone") {
    useZone(localStorage.getItem("zone") === "UTC" ? "local" : "UTC");
    refresh(true);
  } else if (control.matches("[data-copy]")) {
    getSelection().selectAllChildren(control.previousElementSibling);
    await navigator.clipboard.writeText(control.previousElementSibling.textContent);
    control.textContent = "Copied";
    setTimeout(() => (control.textContent = "Copy"), REFRESH_MS);
  } else {
    go(control.href);
  }
});

if (document.getElementById("zone")) useZone(localStorage.getItem("zone") ?? "local");
if (shown.size) {
  addEventListener("popstate", () => refresh(true));
  attachChart(go);
  keepFresh();
}
