// Figures as people read them, in the browser's language.

/** @import { Value } from "./api.js" */

/** @param {Intl.NumberFormatOptions} options */
function formatter(options) {
  const { format } = new Intl.NumberFormat(undefined, options);
  // Given text, Intl keeps every digit of a big integer or a numeric.
  return (/** @type {Value} */ value) => (value === null ? "–" : format(/** @type {number} */ (value)));
}

export const count = formatter({});
export const amount = formatter({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
export const percent = formatter({ style: "percent" });
export const change = formatter({ style: "percent", signDisplay: "exceptZero", maximumFractionDigits: 1 });

/** @param {Value} value */
export function seconds(value) {
  const whole = Math.round(Number(value));
  return value === null ? "–" : `${Math.floor(whole / 60)}m ${whole % 60}s`;
}

/** @param {number} milliseconds */
export function elapsed(milliseconds) {
  return milliseconds < 1000 ? `${Math.ceil(milliseconds)} ms` : `${(milliseconds / 1000).toFixed(1)} s`;
}

const days = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", year: "numeric", timeZone: "UTC" });

/** @param {Value} date As YYYY-MM-DD. */
export function day(date) {
  const time = Date.parse(String(date));
  return Number.isNaN(time) ? String(date) : days.format(time);
}

const regions = new Intl.DisplayNames(undefined, { type: "region" });

/** @param {string} code */
export const country = (code) => (/^[A-Z]{2}$/.test(code) && regions.of(code)) || code;

/**
 * @param {Value} number
 * @param {string} noun
 */
export const plural = (number, noun) => `${count(number)} ${noun}${Number(number) === 1 ? "" : "s"}`;

/** @param {string} type */
export const isNumber = (type) => /^(smallint|integer|bigint|real|double precision|numeric)(\(.*\))?$/.test(type);

/** @param {string} type */
export const isTime = (type) => /^(date|timestamp)[^[]*$/.test(type);
