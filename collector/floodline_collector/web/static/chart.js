// The chart's readout, dragging to zoom, and its keys.
const SHORTEST_DRAG_PX = 6;
let dragFrom = null;
let pointerX = null;

export const isDragging = () => dragFrom !== null;

function locate(chart, clientX) {
  const box = chart.getBoundingClientRect();
  const x = Math.min(Math.max(clientX - box.left, 0), box.width - 1);
  const { start, end } = chart.dataset;
  return { x, time: Number(start) + ((end - start) * x) / box.width };
}

function readout(value, { unit, scale }) {
  if (value === null) return "no data";
  return `${(value / scale).toLocaleString("en", scale > 1 ? { maximumSignificantDigits: 3 } : {})} ${unit}`;
}

function showPointer() {
  const chart = document.getElementById("chart");
  if (!chart) return;
  const band = chart.querySelector(".selection");
  band.hidden = pointerX === null;
  if (pointerX === null) return chart.querySelectorAll("output").forEach((output) => (output.value = ""));
  const here = locate(chart, pointerX);
  const anchor = locate(chart, dragFrom ?? pointerX);
  band.style.left = `${Math.min(here.x, anchor.x)}px`;
  band.style.width = `${Math.abs(here.x - anchor.x)}px`;
  const points = JSON.parse(chart.dataset.points);
  const [start, severity, ...values] = points[Math.min(Math.floor((here.time - points[0][0]) / chart.dataset.step), points.length - 1)];
  const timeZone = localStorage.getItem("zone") === "UTC" ? "UTC" : undefined;
  const when = new Date(start * 1000).toLocaleString("sv", { timeZone });
  chart.querySelector("output").value = `${when} · ${severity === null ? "no data" : `severity ${severity}`}`;
  chart.querySelectorAll("[data-unit]").forEach((row, place) => {
    row.querySelector("output").value = readout(values[place], row.dataset);
  });
}

function rangeAddress(chart, fromX, toX) {
  const [from, to] = [fromX, toX].map((x) => locate(chart, x).time).sort((a, b) => a - b);
  const spell = (seconds) => new Date(seconds * 1000).toISOString().replace(".000", "");
  const start = Math.floor(from);
  return `/timeline?service=${encodeURIComponent(chart.dataset.service)}&from=${spell(start)}&to=${spell(Math.max(Math.ceil(to), start + 1))}`;
}

export function attachChart(go) {
  document.addEventListener("pointerdown", (event) => {
    if (event.button === 0 && event.target.closest("#chart .plot")) dragFrom = event.clientX;
  });
  document.addEventListener("pointermove", (event) => {
    pointerX = isDragging() || event.target.closest?.("#chart .chart-row") ? event.clientX : null;
    showPointer();
  });
  document.addEventListener("pointerup", (event) => {
    const from = dragFrom;
    dragFrom = null;
    if (from !== null && Math.abs(event.clientX - from) >= SHORTEST_DRAG_PX) {
      go(rangeAddress(document.getElementById("chart"), from, event.clientX));
    }
  });
  document.addEventListener("pointercancel", () => {
    dragFrom = pointerX = null;
    showPointer();
  });
  document.addEventListener("refreshed", showPointer);
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
    const link = [...document.querySelectorAll("[data-keys]")].find((a) => a.dataset.keys.split(" ").includes(event.key));
    if (link) {
      event.preventDefault();
      go(link.href);
    }
  });
}
