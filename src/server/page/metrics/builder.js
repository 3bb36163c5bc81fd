// A series expression, built from a metric and labels that are picked among suggestions.

import { changed, go, state } from "../address.js";
import { names } from "../api.js";
import { toggle } from "../controls.js";
import { chip, field, form, h, picker, suggestions } from "../dom.js";

export const MAX_SUGGESTIONS = "2000";

/** A change to the builder replaces an expression that was typed. */
const UNTYPED = { expression: null, language: null };

const AGGREGATORS = ["avg", "sum", "min", "max", "count"];

/** @param {string} name */
const quoted = (name) => (/^[\w.]+$/.test(name) ? name : JSON.stringify(name));

function choices() {
  const values = state();
  const [labels, wanted] = [values.getAll("label"), values.getAll("value")];
  const filters = labels.map((label, at) => ({ label, value: wanted[at] ?? "" }));
  const aggregator = AGGREGATORS.find((name) => name === values.get("combine")) ?? AGGREGATORS[0];
  return {
    metric: values.get("metric") ?? "",
    by: values.get("by") ?? "",
    isRate: values.has("rate"),
    aggregator,
    filters,
  };
}

/** @param {{label: string, value: string}[]} filters */
const withFilters = (filters) => ({
  ...UNTYPED,
  label: filters.map(({ label }) => label),
  value: filters.map(({ value }) => value),
});

/**
 * The expression for what has been picked, or nothing without a metric.
 * @param {string} step
 */
export function builtExpression(step) {
  const { metric, by, isRate, aggregator, filters } = choices();
  const group = by ? `${quoted(by)}=*` : "";
  const only = filters.map(({ label, value }) => `${quoted(label)}=${quoted(value)}`).join(",");
  const braces = only ? `{${group}}{${only}}` : group && `{${group}}`;
  return metric && `${aggregator}:${step}-${isRate ? "last:rate{dropcounter}" : "avg"}:${quoted(metric)}${braces}`;
}

/**
 * @param {string[]} metrics
 * @param {AbortSignal} signal
 */
export async function builder(metrics, signal) {
  const { metric, by, aggregator, filters } = choices();
  const name = h("input", {
    id: "metric",
    value: metric,
    placeholder: "Type or pick a metric",
    size: 28,
    autocapitalize: "off",
  });
  name.onchange = () => go({ ...withFilters([]), metric: name.value, by: null });
  const row = h("div.row", {}, field("Metric", name));
  suggestions(name)(metrics);
  if (!metric) return row;

  const ofMetric = { "match[]": `{__name__=${JSON.stringify(metric)}}`, limit: MAX_SUGGESTIONS };
  const labels = (await names("labels", ofMetric, signal)).filter((label) => label !== "__name__");
  const asChoices = (/** @type {string[]} */ all) => all.map((own) => /** @type {[string, string]} */ ([own, own]));
  row.append(
    picker("One line for each", [["", "–"], ...asChoices(labels)], by, (by) => go({ ...UNTYPED, by: by || null })),
    picker("Combine by", asChoices(AGGREGATORS), aggregator, (combine) => go({ ...UNTYPED, combine })),
    toggle("rate", "Rate of a counter", UNTYPED),
  );
  if (!labels.length) return row;

  let label = labels[0];
  const value = h("input", { id: "value", required: true, autocapitalize: "off" });
  const add = () => go(withFilters([...filters.filter((own) => own.label !== label), { label, value: value.value }]));
  const labelPicker = picker("Only where", asChoices(labels), label, (chosen) => (label = chosen));
  row.append(form("row", add, labelPicker, field("is", value), h("button", {}, "Add")));
  const suggest = suggestions(value);
  value.onfocus = () =>
    names(`label/${encodeURIComponent(label)}/values`, ofMetric, signal).then(suggest, () => suggest([]));
  row.append(
    ...filters.map((own) => chip(own.label, own.value, changed(withFilters(filters.filter((other) => other !== own))))),
  );
  return row;
}
