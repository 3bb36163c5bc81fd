// The funnel and the retention table.

/** @import { Result, Value } from "../api.js" */
/** @import { Scope } from "./scope.js" */

import { changed, go, state } from "../address.js";
import { query } from "../api.js";
import { chip, form, h, suggestions } from "../dom.js";
import { count, day, percent } from "../format.js";
import { panel } from "../panel.js";
import { literal } from "../sql.js";
import { ranking } from "./ranking.js";

const SUGGESTED_PAGES = 200;
const RETENTION_PERIODS = 12;

/**
 * Its steps are those in the address, or else the three most viewed pages.
 * @param {Scope} scope
 * @returns {import("../panel.js").Panel}
 */
export function funnel(scope) {
  const steps = state().getAll("step");
  const input = h("input", {
    id: "step",
    required: true,
    ariaLabel: "Page of the next step",
    placeholder: steps.length ? "Next page" : "Choose your own first page",
  });
  const chips = steps.map((step, at) =>
    chip(`${at + 1}`, step, changed({ step: steps.filter((_, other) => other !== at) })),
  );
  const controls = form(
    "row",
    () => go({ step: [...steps, input.value] }),
    ...chips,
    input,
    h("button", {}, "Add step"),
  );
  const suggest = suggestions(input);

  const pages = () =>
    steps.length
      ? `ARRAY[${steps.map(literal).join(", ")}]`
      : `(SELECT array_agg(page ORDER BY pageviews DESC, page) FROM ${scope.call("top_pages", ["n => 3"])})`;
  const { element, load } = panel({
    title: "Funnel",
    controls,
    sql: () =>
      "SELECT page, visitors, visitors::float8 / nullif(max(visitors) OVER (), 0) AS share\n" +
      `FROM ${scope.call("funnel", [`pages => ${pages()}`])}\nORDER BY step`,
    draw: (result) =>
      ranking(result, [
        { name: "page", label: "Pages seen in this order" },
        { name: "visitors", label: "Visitors" },
        { name: "share", label: "Share", show: percent },
      ]),
  });
  return {
    element,
    load(signal) {
      input.onfocus = () => {
        const asked = query(`SELECT page FROM ${scope.call("top_pages", [`n => ${SUGGESTED_PAGES}`])}`, { signal });
        asked.then(
          ({ rows }) => suggest(rows.map(String)),
          () => suggest([]),
        );
      };
      return load(signal);
    },
  };
}

/** @param {Scope} scope */
export function retention(scope) {
  const { days } = scope.period;
  const unit = days <= 14 ? "day" : days <= 120 ? "week" : "month";
  return panel({
    title: `Retention by ${unit}`,
    sql: () =>
      "SELECT *, visitors::float8 / cohort_size AS share\n" +
      `FROM ${scope.call("retention", [`unit => '${unit}'`])}\nWHERE period <= ${RETENTION_PERIODS} ORDER BY cohort, period`,
    draw: (result) => cohorts(result, unit),
  });
}

/**
 * @param {Result} result
 * @param {string} unit
 */
function cohorts({ rows }, unit) {
  const later = Array.from({ length: Math.max(...rows.map(([, period]) => Number(period))) }, (_, at) => at + 1);
  const highest = Math.max(...rows.map(([, period, , , share]) => (period ? Number(share) : 0)));
  const cell = (/** @type {Value} */ cohort, /** @type {number} */ period) => {
    const [, , visitors, , share] = rows.find((row) => row[0] === cohort && row[1] === period) ?? [];
    if (!visitors) return h("td");
    const filled = h("td.number.heat", { title: `${count(visitors)} came back` }, percent(share));
    filled.style.setProperty("--heat", `${(45 * Number(share)) / highest}%`);
    return filled;
  };
  const lines = rows
    .filter(([, period]) => period === 0)
    .map(([cohort, , size]) =>
      h(
        "tr",
        {},
        h("td", {}, day(cohort)),
        h("td.number", {}, count(size)),
        ...later.map((period) => cell(cohort, period)),
      ),
    );
  const heads = later.map((period) => h("th.number", { title: `${period} ${unit}s later` }, `+${period}`));
  return h(
    "table",
    {},
    h("thead", {}, h("tr", {}, h("th", {}, "First seen"), h("th.number", {}, "Visitors"), ...heads)),
    h("tbody", {}, ...lines),
  );
}
