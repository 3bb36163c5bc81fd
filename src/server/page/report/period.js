// The days that a report covers, and as many days before them. A day is text, YYYY-MM-DD, which the
// server reads in the report's time zone.

import { go, state, zone } from "../address.js";
import { field, h, picker } from "../dom.js";

/** @typedef {{since: string, until: string}} Range From `since` up to but without `until`. */
/** @typedef {{first: string, last: string}} Days Both are included. */

const DAY_MS = 86_400_000;
const [MIN_DAY, MAX_DAY] = ["1970-01-01", "2999-12-31"];

/** @type {[value: string, text: string][]} */
const CHOICES = [
  ["1", "Today"],
  ["yesterday", "Yesterday"],
  ["7", "Last 7 days"],
  ["30", "Last 30 days"],
  ["90", "Last 90 days"],
  ["365", "Last 365 days"],
  ["all", "All time"],
  ["custom", "Between dates"],
];

/**
 * @param {string} day
 * @param {number} days
 */
const plus = (day, days) => new Date(Date.parse(day) + days * DAY_MS).toISOString().slice(0, 10);

/** The day and the time of day. Swedish writes them as SQL does. */
const clock = () => new Date().toLocaleString("sv", { timeZone: zone() }).split(" ");

/**
 * The text if it is a day on the calendar that a report can cover.
 * @param {string | null} text
 */
function asDay(text) {
  const isInSpan = text && /^\d{4}-\d\d-\d\d$/.test(text) && text >= MIN_DAY && text <= MAX_DAY;
  return isInSpan && !Number.isNaN(Date.parse(text)) && plus(text, 0) === text ? text : null;
}

/**
 * The period that the address asks for. By default it is the last week that has hits.
 * @param {Days} stored The days that have hits.
 */
export function period(stored) {
  const [[today, time], values] = [clock(), state()];
  const choice = values.get("range") ?? (stored.last < plus(today, -6) && !values.has("live") ? "custom" : "7");
  let [first, last] = [plus(today, 1 - ((CHOICES.some(([own]) => own === choice) && Number(choice)) || 7)), today];
  if (choice === "yesterday") first = last = plus(today, -1);
  if (choice === "all") [first, last] = [stored.first, values.has("live") && today > stored.last ? today : stored.last];
  if (choice === "custom") {
    last = asDay(values.get("to")) ?? stored.last;
    [first, last] = [asDay(values.get("from")) ?? plus(last, -6), last].sort();
  }
  const days = (Date.parse(last) - Date.parse(first)) / DAY_MS + 1;
  // A day that is not over is compared with the same part of an earlier day.
  const until = first <= today && today <= last ? `${plus(today, -days)} ${time.slice(0, 5)}` : first;
  const unit = days <= 7 ? "hour" : days <= 180 ? "day" : days <= 1100 ? "week" : "month";
  const range = { since: first, until: plus(last, 1) };
  return { choice, first, last, days, unit, range, before: { since: plus(first, -days), until } };
}

/** @param {ReturnType<typeof period>} period */
export function periodPicker({ choice, first, last }) {
  const choose = (/** @type {string} */ range) =>
    go(range === "custom" ? { range, from: first, to: last } : { range, from: null, to: null });
  const list = picker("Range", CHOICES, choice, choose);
  if (choice !== "custom") return [list];
  const [from, to] = [first, last].map((value) =>
    h("input", { type: "date", value, required: true, min: MIN_DAY, max: MAX_DAY }),
  );
  const apply = h(
    "button",
    {
      id: "apply",
      onclick: () =>
        from.reportValidity() && to.reportValidity() && go({ range: choice, from: from.value, to: to.value }),
    },
    "Apply",
  );
  return [list, field("From", from), field("To", to), apply];
}
