// Charts, drawn by plotly.js, which is loaded with the first of them.

/** @import { Result, Value } from "./api.js" */

import { failure, fill, h, note } from "./dom.js";
import { isNumber, isTime } from "./format.js";

/** @typedef {{newPlot: (...args: unknown[]) => unknown, purge: (at: Element) => void, Plots: {resize: (at: Element) => void}}} Plotly */
/** @typedef {{name: string, x: Value[], y: Value[]}} Series */

/** These, and the greys below, can be read on both a light and a dark page. */
const COLORS = [
  "#6474f0",
  "#e8833a",
  "#1fa98c",
  "#d9569b",
  "#a275e3",
  "#c9a212",
  "#3aa5dc",
  "#e05555",
  "#79a838",
  "#8a94a6",
];
const [TEXT, GRID, CLEAR] = ["#7d8597", "rgba(125, 133, 151, 0.18)", "rgba(0, 0, 0, 0)"];

/** @type {Record<string, number | string>} */
const PERIODS = { hour: 3_600_000, day: 86_400_000, week: 604_800_000, month: "M1" };
const A_MONDAY = "2001-01-01";

const MAX_SERIES = 20;
const MAX_BARS = 100;

/** @type {Promise<Plotly> | undefined} */
let library;

function plotly() {
  return (library ??= new Promise((resolve, reject) => {
    const onerror = () => {
      library = undefined;
      reject(new Error("The chart library could not be loaded."));
    };
    document.head.append(
      h("script", { src: "page/plotly.js", onload: () => resolve(Reflect.get(window, "Plotly")), onerror }),
    );
  }));
}

/**
 * plotly.js reads tags and entities in any text, and would make a link of a stranger's `<a>`.
 * @param {Value} text
 */
const escaped = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** @param {string} text */
const shortened = (text) => (text.length > 48 ? `${text.slice(0, 47)}…` : text);

const OFFSET = /(?<=:[\d.]+)[+-][\d:]+$/;

/** @param {Value} time */
const clockOf = (time) => String(time).replace(OFFSET, "");

/** @param {Value} time */
const clockMs = (time) => Date.parse(`${clockOf(time).replace(" ", "T")}Z`);

/** @param {Value} time */
function offsetMs(time) {
  const [text] = String(time).match(OFFSET) ?? ["+0"];
  const [hours, minutes = 0, seconds = 0] = text.slice(1).split(":").map(Number);
  return (text[0] === "-" ? -1000 : 1000) * (hours * 3600 + minutes * 60 + seconds);
}

/** @param {Value} time */
const instant = (time) => clockMs(time) - offsetMs(time);

/**
 * Where times are drawn: as the clock of the session's zone shows them. If that goes back among them,
 * two would share a place, so all keep the offset of the first.
 * @param {Value[]} times In order.
 */
function timeAxis(times) {
  const steps = times.slice(1).map((time, at) => [times[at], time]);
  if (!steps.some(([a, b]) => instant(a) < instant(b) && clockMs(a) >= clockMs(b))) return { place: clockOf };
  const [first, last] = [times[0], times[times.length - 1]];
  const at = (/** @type {number} */ ms) => new Date(ms + offsetMs(first)).toJSON()?.slice(0, -1);
  return {
    place: (/** @type {Value} */ time) => at(instant(time)),
    end: (/** @type {string} */ clock) => at(clockMs(clock) - offsetMs(last)),
    remark: `The clocks go back in this range, so all times are at UTC${String(first).match(OFFSET)}.`,
  };
}

/**
 * A chart of a result. The first column runs along the bottom, each later column of numbers is drawn,
 * and the other columns tell series apart.
 * @param {Pick<Result, "columns" | "types" | "rows">} result
 * @param {{since: string, until: string, unit: string}} [periods] To draw a bar for each unit of a range of time.
 */
export function chart(result, periods) {
  const axis = isTime(result.types[0]) ? "date" : isNumber(result.types[0]) ? "linear" : "category";
  // A line through rows in no order would cross itself.
  const order = (/** @type {Value[]} */ [a], /** @type {Value[]} */ [b]) =>
    axis === "linear" ? Number(a) - Number(b) : instant(a) - instant(b) || String(a).localeCompare(String(b));
  const rows = axis === "category" ? result.rows : [...result.rows].sort(order);
  const all = seriesOf({ ...result, rows });
  if (!all.length) return note("A chart needs a column of numbers after the first column.");
  const labels = axis === "category" ? [...new Set(result.rows.map(([x]) => escaped(x)))] : [];
  if (labels.length > MAX_BARS) return note(`A chart has room for ${MAX_BARS} bars. Add a LIMIT.`);

  const bars = periods
    ? { type: "bar", xperiod: PERIODS[periods.unit], xperiod0: A_MONDAY, xperiodalignment: "middle" }
    : axis === "category" && { type: "bar" };
  const times = timeAxis(axis === "date" ? rows.map(([x]) => x) : []);
  const place = (/** @type {Value} */ x) => (axis === "category" ? escaped(x) : axis === "date" ? times.place(x) : x);
  const traces = all.slice(0, MAX_SERIES).map(({ name, x, y }) => ({
    name: escaped(shortened(name)),
    x: x.map(place),
    y,
    ...(bars || { mode: x.length < 40 ? "lines+markers" : "lines", line: { width: 1.8 } }),
  }));
  const layout = {
    colorway: COLORS,
    paper_bgcolor: CLEAR,
    plot_bgcolor: CLEAR,
    font: { family: "system-ui, sans-serif", color: TEXT },
    margin: { l: 8, r: 8, t: 8, b: 8 },
    barmode: axis === "category" ? "group" : "relative",
    barcornerradius: 2,
    dragmode: false,
    hovermode: "x unified",
    hoverlabel: { bgcolor: "#20242e", bordercolor: "#20242e", font: { color: "#fff" }, namelength: -1 },
    showlegend: traces.length > 1,
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" },
    xaxis: {
      type: axis,
      range: periods && [periods.since, times.end?.(periods.until) ?? periods.until],
      automargin: true,
      showgrid: false,
      fixedrange: true,
      showspikes: false,
    },
    yaxis: {
      type: "linear",
      automargin: true,
      gridcolor: GRID,
      zerolinecolor: GRID,
      rangemode: "tozero",
      fixedrange: true,
      hoverformat: ",.8~r",
    },
  };
  const drawing = h("div.chart", {
    role: "img",
    ariaLabel: `Chart of ${result.columns.slice(1).join(", ")} by ${result.columns[0]}`,
  });
  plotly().then(
    (library) =>
      whileShown(drawing, library, () => library.newPlot(drawing, traces, layout, { displayModeBar: false })),
    (error) => fill(drawing, failure(error)),
  );
  return h(
    "div",
    {},
    drawing,
    times.remark && note(times.remark),
    all.length > MAX_SERIES && note(`The first ${MAX_SERIES} of ${all.length} series are drawn.`),
  );
}

/**
 * Draws once the element has a size, follows that size, and frees the chart when the element leaves the page.
 * @param {HTMLElement} element
 * @param {Plotly} library
 * @param {() => unknown} draw
 */
function whileShown(element, library, draw) {
  const sizes = new ResizeObserver(() => {
    if (!element.isConnected) {
      sizes.disconnect();
      library.purge(element);
    } else if (element.hasChildNodes()) library.Plots.resize(element);
    else draw();
  });
  sizes.observe(element);
}

/** @param {Pick<Result, "columns" | "types" | "rows">} result */
function seriesOf({ columns, types, rows }) {
  const later = [...columns.keys()].slice(1);
  const [figures, keys] = [later.filter((at) => isNumber(types[at])), later.filter((at) => !isNumber(types[at]))];
  /** @type {Map<string, Series>} */
  const found = new Map();
  for (const row of rows) {
    const labels = keys.map((at) => row[at]);
    for (const at of figures) {
      const key = JSON.stringify([at, labels]);
      const name = figures.length > 1 || !keys.length ? [...labels, columns[at]] : labels;
      const series = found.get(key) ?? { name: name.map(String).join(" ").trim(), x: [], y: [] };
      found.set(key, series);
      series.x.push(row[0]);
      series.y.push(row[at]);
    }
  }
  return [...found.values()];
}
