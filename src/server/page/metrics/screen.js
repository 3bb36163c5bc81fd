// A chart of a metric, a series expression or PromQL.

/** @import { Result } from "../api.js" */

import { changed, go, state } from "../address.js";
import { names } from "../api.js";
import { chart } from "../chart.js";
import { gettingStarted, toggle, zonePicker } from "../controls.js";
import { field, form, h, picker } from "../dom.js";
import { loadAll, panel } from "../panel.js";
import { literal } from "../sql.js";
import { MAX_SUGGESTIONS, builder, builtExpression } from "./builder.js";

/** Each with a step that gives a few hundred points. */
const RANGES = [
  { span: "1 hour", step: "15s" },
  { span: "6 hours", step: "1m" },
  { span: "24 hours", step: "5m" },
  { span: "7 days", step: "30m" },
  { span: "30 days", step: "2h" },
  { span: "365 days", step: "1d" },
];

const LISTED_METRICS = 24;

/** @param {AbortSignal} signal */
export async function metricsScreen(signal) {
  const metrics = await names("label/__name__/values", { limit: MAX_SUGGESTIONS }, signal);
  const values = state();
  if (!metrics.length && !values.has("expression")) {
    const here = new URL(".", location.href).href;
    return gettingStarted("No metrics yet", [
      [
        "Let Prometheus write here. OpenTelemetry, Telegraf and collectd can too.",
        `remote_write:\n  - url: ${here}api/v1/write`,
      ],
      ["Or send a first point yourself.", `curl ${here}write -d 'load,host=a value=0.5'`],
    ]);
  }
  const { span, step } = RANGES.find(({ span }) => span === values.get("range")) ?? RANGES[2];
  const expression = values.get("expression") ?? builtExpression(step);
  let language = values.get("language") === "promql" ? "promql" : "series";

  const input = h("input.code", {
    id: "expression",
    value: expression,
    required: true,
    spellcheck: false,
    autocapitalize: "off",
  });
  input.placeholder = "sum:5m-avg:cpu{host=*}, or in PromQL sum by (host) (rate(cpu[5m]))";
  const languages = picker(
    "Language",
    [
      ["series", "Series"],
      ["promql", "PromQL"],
    ],
    language,
    (chosen) => (language = chosen),
  );
  const typed = form(
    "row expression",
    () => go({ expression: input.value, language }),
    languages,
    field("Expression", input),
    h("button.primary", {}, "Draw"),
  );
  const ranges = picker(
    "Range",
    RANGES.map(({ span }) => [span, `Last ${span.replace(/^1 /, "")}`]),
    span,
    (range) => go({ range }),
  );
  const screen = h(
    "div",
    {},
    h("h1.hidden", {}, "Metrics"),
    h("div.toolbar", {}, ranges, zonePicker(), toggle("live", "Live")),
    h("div.card.builder", {}, await builder(metrics, signal), typed),
  );
  if (!expression) {
    const links = metrics
      .slice(0, LISTED_METRICS)
      .map((metric) => h("a.chip", { href: changed({ metric }) }, h("b", {}, metric)));
    screen.append(h("div.card.builder", {}, h("h3", {}, "Pick a metric"), h("div.row", {}, ...links)));
    return screen;
  }

  // Steps that keep their places as the range slides are found in the cache.
  const since = `date_bin('${step}', now() - interval '${span}', timestamptz '2000-01-01 00:00+00')`;
  const call =
    language === "promql"
      ? `promql(${literal(expression)},\n    ${since}, now(), '${step}')`
      : `series(${literal(expression)},\n    ${since}, now())`;
  const sql = `SELECT time, metric, tags, value FROM ${call}`;
  const drawing = panel({
    title: expression,
    className: "tall",
    sql: () => sql,
    draw: (result) => chart(labelled(result)),
    empty: "No points in this range.",
  });
  loadAll([drawing], values.has("live"), signal);
  screen.append(drawing.element);
  return screen;
}

/**
 * Names each series by what tells it from the others.
 * @param {Result} result
 */
function labelled({ types, rows }) {
  const key = (/** @type {Result["rows"][number]} */ [, metric, tags]) => `${metric}${tags}`;
  const firsts = [...new Map(rows.map((row) => [key(row), row]))];
  const parts = firsts.map(([, [, metric, tags]]) => [
    String(metric ?? ""),
    ...Object.entries(JSON.parse(String(tags))).map((pair) => pair.join("=")),
  ]);
  const shared = new Set(parts.length > 1 ? parts[0].filter((part) => parts.every((own) => own.includes(part))) : []);
  const labels = new Map(firsts.map(([own], at) => [own, parts[at].filter((part) => !shared.has(part)).join(" ")]));
  return {
    columns: ["time", "series", "value"],
    types: [types[0], "text", types[3]],
    rows: rows.map((row) => [row[0], labels.get(key(row)) ?? "", row[3]]),
  };
}
