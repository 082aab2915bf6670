// The server draws every page. This fetches it again and again, and changes only what differs.
const REFRESH_MS = 2000;
const PATIENCE_MS = 15000;
const SETTLING_MS = 700;
// The reader's doing, which the server knows nothing of.
const OWN_ATTRIBUTES = ["open", "aria-disabled"];
const settling = new WeakMap();
let latestRequest = 0;
let turns = Promise.resolve();
let waiting = 0;
let drawnAddress = location.href;

export function tell(text, isFailure = false) {
  const toast = document.getElementById("toast");
  toast.classList.toggle("alarm", isFailure);
  toast.firstElementChild.textContent = text;
  toast.hidden = !text;
  clearTimeout(toast.timer);
  if (!isFailure) toast.timer = setTimeout(() => (toast.hidden = true), 4000);
}

// A click that comes just after a button has appeared or moved was aimed at something else.
export function settle(button) {
  button.setAttribute("aria-disabled", "true");
  clearTimeout(settling.get(button));
  settling.set(button, setTimeout(() => button.removeAttribute("aria-disabled"), SETTLING_MS));
}

function placesOfButtons() {
  const places = new Map();
  for (const button of document.querySelectorAll("main form[method=post] button")) {
    const { x, y, width } = button.getBoundingClientRect();
    if (width) places.set(button, `${Math.round(x)} ${Math.round(y)} ${button.value} ${button.textContent}`);
  }
  return places;
}

function isInUse(region) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && region.contains(selection.anchorNode);
  return isSelected || region.querySelector("a:active, button:active, select:focus, input:focus, :popover-open, .dragged");
}

function isSameThing(node, fresh) {
  const same = (name) => node.getAttribute?.(name) === fresh.getAttribute?.(name);
  return node.nodeName === fresh.nodeName && same("id") && same("action");
}

// In place, so that focus, scrolling and half-typed text survive.
function patch(node, fresh) {
  if (!isSameThing(node, fresh)) return node.replaceWith(fresh);
  if (node.nodeName === "OUTPUT" || node.isEqualNode(fresh)) return;
  if (!(node instanceof Element)) return (node.nodeValue = fresh.nodeValue);
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (OWN_ATTRIBUTES.includes(name) || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  const [children, freshChildren] = [[...node.childNodes], [...fresh.childNodes]];
  freshChildren.forEach((child, place) => (children[place] ? patch(children[place], child) : node.append(child)));
  children.slice(freshChildren.length).forEach((child) => child.remove());
}

function draw(page, asked) {
  const before = placesOfButtons();
  document.title = page.title;
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const region = document.getElementById(fresh.id);
    if (region && (asked || !isInUse(region))) patch(region, fresh);
  }
  for (const [button, place] of placesOfButtons()) if (before.get(button) !== place) settle(button);
  document.dispatchEvent(new Event("refreshed"));
}

// Draws `address`, and returns whether it could.
async function load(address, asked) {
  const request = ++latestRequest;
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => null);
  const text = await response?.text().catch(() => null);
  if (request !== latestRequest) return false;
  // The session has ended, or the incident has been merged into another.
  if (response?.redirected) return location.replace(response.url);
  const page = new DOMParser().parseFromString(text ?? "", "text/html");
  const refusal = page.getElementById("refusal")?.textContent;
  // A search with a mistake in it is still the whole page, and names the mistake itself.
  const isDrawn = Boolean(text && (response.ok || (response.status === 400 && !refusal)));
  const stale = document.getElementById("stale");
  stale.textContent = `This page is out of date. ${refusal ?? "The collector is not answering."}`;
  stale.hidden = isDrawn || (address !== drawnAddress && Boolean(refusal));
  if (isDrawn) {
    drawnAddress = address;
    draw(page, asked);
  } else if (stale.hidden) {
    tell(refusal, true);
  }
  return isDrawn;
}

// What the reader asks for is done in order, each step on the page that the last one left.
export function inTurn(step) {
  waiting++;
  return (turns = turns.then(step).catch(reportError).finally(() => waiting--));
}

export const refresh = () => inTurn(() => load(location.href, true));

export async function go(address) {
  const wanted = new URL(address, location.href);
  if (wanted.pathname !== location.pathname) return location.assign(wanted);
  tell("");
  if (await load(wanted.href, true)) history.pushState(null, "", wanted);
}

export async function keepFresh() {
  if (!document.hidden && !waiting) await load(location.href, false).catch(reportError);
  setTimeout(keepFresh, REFRESH_MS);
}
