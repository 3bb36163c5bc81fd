// What a click on a value does. A filter keeps whole visits, so that bounces, sources and paths stay
// true of the visits that are left.

import { changed, state } from "../address.js";
import { chip } from "../dom.js";
import { country } from "../format.js";
import { literal } from "../sql.js";

/**
 * @typedef {object} Filter
 * @property {string} label
 * @property {string} value What is compared: an expression over the window `visit`, as the named query has it.
 * @property {boolean} [ofAnyHit] Whether the value is a hit's, and one such hit is enough for its visit.
 * @property {string} [missing] What to call NULL.
 * @property {(value: string) => string} [show]
 */

const VISIT = "WINDOW visit AS (PARTITION BY post_visid_high, post_visid_low, visit_num, visit_start_time_gmt)";

/** @type {(column: string, order?: string) => string} */
const first = (column, order = "visit_page_num, ts, page") =>
  `first_value(${column}) OVER (visit ORDER BY ${column} IS NULL, ${order})`;

const ofAgent = (/** @type {string} */ name) => `coalesce(${name}(min(user_agent) OVER visit), 'Other')`;

const LANDING = first("post_page_url");
const SOURCE = `analytics.traffic_source(${LANDING}, min(visit_referrer) OVER visit)`;

/** @type {Record<string, Filter>} */
const FILTERS = {
  page: { label: "Page", value: "page", ofAnyHit: true },
  event: { label: "Event", value: "event_name", ofAnyHit: true },
  entry: { label: "Entry page", value: first("page") },
  exit: { label: "Exit page", value: first("page", "visit_page_num DESC, ts DESC, page DESC") },
  channel: {
    label: "Channel",
    value: `analytics.traffic_channel(${SOURCE}, nullif(url_parameter(${LANDING}, 'utm_medium'), ''))`,
  },
  source: { label: "Source", value: SOURCE, missing: "Direct" },
  campaign: { label: "Campaign", value: `url_parameter(${LANDING}, 'utm_campaign')` },
  domain: { label: "Referrer", value: "referrer_domain", ofAnyHit: true },
  device: { label: "Device", value: ofAgent("device_type") },
  system: { label: "System", value: ofAgent("operating_system") },
  browser: { label: "Browser", value: ofAgent("browser_family") },
  country: { label: "Country", value: "min(country_code::text) OVER visit", missing: "Unknown", show: country },
};

/** The filters in the address. `page=x` asks for a value there, and `no-page` for NULL. */
function active() {
  const values = state();
  const names = Object.keys(FILTERS).filter((name) => values.has(name) || values.has(`no-${name}`));
  return names.map((name) => ({ name, value: values.get(name) }));
}

/**
 * @param {string} name
 * @param {string | null} value
 */
export function filterText(name, value) {
  const { missing = "None", show = String } = FILTERS[name];
  return value === null ? missing : show(value) || "(empty)";
}

/**
 * @param {string} name
 * @param {string | null} value
 */
export const filterLink = (name, value) => changed({ [name]: value, [`no-${name}`]: value === null ? "on" : null });

export function filterChips() {
  const without = (/** @type {string} */ name) => changed({ [name]: null, [`no-${name}`]: null });
  return active().map(({ name, value }) => chip(FILTERS[name].label, filterText(name, value), without(name)));
}

/**
 * A query for the hits that pass the filters, if there are any.
 * @param {string[]} scope Conditions for the report's site and range, which windows must not look beyond.
 */
export function filteredHits(scope) {
  const tests = active().map(({ name, value }) => {
    const { value: expression, ofAnyHit } = FILTERS[name];
    const test = value === null ? `${expression} IS NULL` : `${expression} = ${literal(value)}`;
    return ofAnyHit ? `bool_or(${test}) OVER visit` : test;
  });
  const clauses = [`WHERE ${["reportable", ...scope].join(" AND ")}`, VISIT, `QUALIFY ${tests.join(" AND ")}`];
  return tests.length ? `(${["SELECT * FROM hits", ...clauses].join("\n        ")})` : null;
}
