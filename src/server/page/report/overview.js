// The top of the report: the headline figures against the period before, and one of them over time.

/** @import { Result, Value } from "../api.js" */
/** @import { Scope } from "./scope.js" */

import { changed, state } from "../address.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { amount, change, count, day, percent, plural, seconds } from "../format.js";
import { panel } from "../panel.js";

/** The columns of `overview`. Those that `timeline` has too can be charted. */
const FIGURES = [
  { column: "visitors", label: "Visitors", show: count, isCharted: true },
  { column: "visits", label: "Visits", show: count, isCharted: true },
  { column: "pageviews", label: "Page views", show: count, isCharted: true },
  { column: "bounce_rate", label: "Bounce rate", show: percent, isLowerBetter: true },
  { column: "visit_seconds", label: "Visit duration", show: seconds },
  { column: "revenue", label: "Revenue", show: amount, isCharted: true },
];

const charted = () =>
  FIGURES.find(({ column, isCharted }) => isCharted && column === state().get("chart")) ?? FIGURES[0];

/** @param {Scope} scope */
export function overview(scope) {
  const { first, last, days, unit } = scope.period;
  const headline = panel({
    title: first === last ? day(first) : `${day(first)} – ${day(last)}`,
    className: "headline",
    sql: () =>
      `SELECT 'this' AS period, * FROM ${scope.call("overview")}\nUNION ALL\n` +
      `SELECT 'before', * FROM ${scope.call("overview", [], scope.period.before)}\nORDER BY 1 DESC`,
    draw: (result) => figures(result, days === 1 ? "the day before" : `the ${plural(days, "day")} before`),
  });
  const { column, label } = charted();
  const timeline = panel({
    title: `${label} by ${unit}`,
    className: "timeline",
    sql: () => `SELECT time, ${column} FROM ${scope.call("timeline", [`unit => '${unit}'`])}`,
    draw: (result) => chart(result, { ...scope.period.range, unit }),
  });
  return [headline, timeline];
}

/**
 * @param {Result} result This period's row, and that of the one before.
 * @param {string} earlier What to call the period before.
 */
function figures({ columns, rows }, earlier) {
  const tiles = FIGURES.map((figure) => {
    const [now, before] = rows.map((row) => row[columns.indexOf(figure.column)]);
    const parts = [
      h("span", {}, figure.label),
      h("strong", {}, figure.show(now)),
      comparison(figure, now, before, earlier),
    ];
    if (!figure.isCharted) return h("div.figure", {}, ...parts);
    const ariaCurrent = figure === charted() ? "true" : null;
    return h("a.figure", { href: changed({ chart: figure.column }), ariaCurrent }, ...parts);
  });
  return h("div.figures", {}, ...tiles);
}

/**
 * @param {typeof FIGURES[number]} figure
 * @param {Value} now
 * @param {Value} before
 * @param {string} earlier
 */
function comparison({ show, isLowerBetter = false }, now, before, earlier) {
  const title = `Against ${earlier}`;
  if (now === null || !Number(before))
    return h("small", { title }, before === null ? "none before" : `from ${show(before)}`);
  const growth = (Number(now) - Number(before)) / Math.abs(Number(before));
  const className = Math.abs(growth) < 0.0005 ? "" : growth < 0 === isLowerBetter ? "better" : "worse";
  return h("small", { title }, h("b", { className }, change(growth)), ` from ${show(before)}`);
}

/**
 * How many visitors the site has now, whatever the period and the filters.
 * @param {Scope} scope
 */
export function visitorsNow(scope) {
  return panel({
    title: "Visitors now",
    className: "now",
    sql: () => `SELECT * FROM analytics.visitors_now(${scope.siteArgument()})`,
    draw: ({ rows }) =>
      h("span", { title: "On the whole site, in the last five minutes" }, `${plural(rows[0][0], "visitor")} now`),
  });
}
