// A chart's readout, by mouse, finger or keyboard; dragging to zoom; and the keys that zoom and move.
import { go, inTurn } from "./live.js";

const SHORTEST_DRAG_PX = 6;
// A pixel of a year is eight hours, so a drag that ends this close to an edge means the edge.
const EDGE_PX = 4;
// The chart that is being read, and where: as shares of its width.
let reading = null;
let dragFrom = null;

const pointsOf = (chart) => JSON.parse(chart.dataset.points);
const timeAt = ({ dataset }, share) => Number(dataset.start) + (dataset.end - dataset.start) * share;

function shareAt(chart, clientX) {
  const { left, right, width } = chart.getBoundingClientRect();
  return clientX < left + EDGE_PX ? 0 : clientX > right - EDGE_PX ? 1 : (clientX - left) / width;
}

function placeAt(chart, points, share) {
  return Math.min(Math.floor((timeAt(chart, share) - points[0][0]) / chart.dataset.step), points.length - 1);
}

function readout(value, { unit, scale }) {
  if (value === null) return "no data";
  return `${(value / scale).toLocaleString("en", scale > 1 ? { maximumSignificantDigits: 3 } : {})} ${unit}`;
}

// Of the topics that led in that time, the last.
function wordsAt({ dataset }, start, end) {
  const note = JSON.parse(dataset.notes ?? "[]").findLast(([from, to]) => from < end && to > start);
  return note ? ` · ${note[2]}` : "";
}

function say(output, text) {
  if (output.value !== text) output.value = text;
}

function show() {
  for (const chart of document.querySelectorAll(".chart[data-points]")) {
    const band = chart.querySelector(".selection");
    band.hidden = chart !== reading?.chart;
    chart.classList.toggle("dragged", !band.hidden && dragFrom !== null);
    if (band.hidden) {
      chart.querySelectorAll("output").forEach((output) => say(output, ""));
      continue;
    }
    const [here, anchor, points] = [reading.share, dragFrom ?? reading.share, pointsOf(chart)];
    band.style.left = `${100 * Math.min(here, anchor)}%`;
    band.style.width = `${100 * Math.abs(here - anchor)}%`;
    const [start, severity, ...values] = points[placeAt(chart, points, here)];
    const when = new Date(start * 1000).toLocaleString("sv", { timeZone: chart.dataset.zone });
    const level = severity === null ? "no data" : `severity ${severity}`;
    say(chart.querySelector("output"), "noSeverity" in chart.dataset ? when : `${when} · ${level}`);
    for (const row of chart.querySelectorAll("[data-unit]")) {
      const words = wordsAt(row, start, start + Number(chart.dataset.step));
      say(row.querySelector("output"), readout(values[row.dataset.place], row.dataset) + words);
    }
  }
}

function read(chart, share) {
  reading = chart ? { chart, share } : null;
  show();
}

// The first press goes to the worst moment, and each one after it a step to the side.
function step(chart, direction) {
  const points = pointsOf(chart);
  const weight = (point) => [point[1] ?? -1, point[2] ?? -1];
  const isWorse = ([a, b], [c, d]) => a > c || (a === c && b > d);
  const worst = points.reduce((best, point, place) => (isWorse(weight(point), weight(points[best])) ? place : best), 0);
  const place = chart === reading?.chart ? placeAt(chart, points, reading.share) + direction : worst;
  const { start, end, step: seconds } = chart.dataset;
  read(chart, Math.min(Math.max((points[0][0] + (place + 0.5) * seconds - start) / (end - start), 0), 1));
}

function rangeAddress(chart, shares) {
  const [first, last] = shares.sort((a, b) => a - b);
  const start = Math.floor(timeAt(chart, first));
  const end = Math.max(Math.ceil(timeAt(chart, last)), start + 1);
  const spell = (seconds) => new Date(seconds * 1000).toISOString().replace(".000", "");
  const range = last === 1 && "follows" in chart.dataset ? `last=${end - start}s` : `from=${spell(start)}&to=${spell(end)}`;
  return `${chart.dataset.zoom}${range}`;
}

export function attachCharts() {
  const chartUnder = (event) => event.target.closest?.(".chart-row")?.closest(".chart[data-points]");
  document.addEventListener("pointerdown", (event) => {
    const chart = chartUnder(event);
    if (chart && event.button === 0 && event.target.closest(".plot")) dragFrom = shareAt(chart, event.clientX);
    read(chart, chart && shareAt(chart, event.clientX));
  });
  document.addEventListener("pointermove", (event) => {
    const chart = dragFrom === null ? chartUnder(event) : reading.chart;
    if (chart || reading) read(chart, chart && shareAt(chart, event.clientX));
  });
  document.addEventListener("pointerup", (event) => {
    if (dragFrom === null) return;
    const shares = [dragFrom, shareAt(reading.chart, event.clientX)];
    dragFrom = null;
    if (Math.abs(shares[1] - shares[0]) * reading.chart.clientWidth >= SHORTEST_DRAG_PX) {
      const address = rangeAddress(reading.chart, shares);
      inTurn(() => go(address));
    }
    show();
  });
  document.addEventListener("pointercancel", () => {
    dragFrom = null;
    read(null);
  });
  document.addEventListener("refreshed", show);
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, select, textarea, [popover]")) return;
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const chart = event.target.closest(".chart[data-points]") ?? document.querySelector(".chart[data-points]");
    const link = () => [...document.querySelectorAll("[data-keys]")].find((a) => a.dataset.keys.split(" ").includes(event.key));
    if (chart && direction && event.shiftKey) step(chart, direction);
    else if (link()) inTurn(() => link().href && go(link().href));
    else return;
    event.preventDefault();
  });
}
