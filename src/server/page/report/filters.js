// What a click on a value does. A filter keeps whole visits, so that bounces, sources and paths stay
// true of the visits that are left.

import { changed, state } from "../address.js";
import { chip } from "../dom.js";
import { country } from "../format.js";
import { literal } from "../sql.js";

/**
 * @typedef {object} Filter
 * @property {string} label
 * @property {string} value What is compared: an expression over a hit, or over the window `visit`.
 * @property {boolean} [ofAnyHit] Whether one hit with the value is enough for its visit.
 * @property {string} [missing] What to call NULL.
 * @property {(value: string) => string} [show]
 */

const VISIT = "WINDOW visit AS (PARTITION BY post_visid_high, post_visid_low, visit_num, visit_start_time_gmt)";

/** @type {(column: string, order?: string) => string} */
const first = (column, order = "visit_page_num, ts, page") =>
  `first_value(${column}) OVER (visit ORDER BY ${column} IS NULL, ${order})`;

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
  domain: { label: "Referrer", value: "referrer_domain" },
  device: { label: "Device", value: "coalesce(device_type(user_agent), 'Other')" },
  system: { label: "System", value: "coalesce(operating_system(user_agent), 'Other')" },
  browser: { label: "Browser", value: "browser" },
  country: { label: "Country", value: "country_code", missing: "Unknown", show: country },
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
  /** @type {[string[], string[]]} */
  const [ofHits, ofVisits] = [[], []];
  for (const { name, value } of active()) {
    const { value: expression, ofAnyHit } = FILTERS[name];
    const test = value === null ? `${expression} IS NULL` : `${expression} = ${literal(value)}`;
    if (ofAnyHit) ofVisits.push(`bool_or(${test}) OVER visit`);
    else (expression.includes(" OVER ") ? ofVisits : ofHits).push(test);
  }
  if (!ofVisits.length) return ofHits.length ? `(SELECT * FROM hits WHERE ${ofHits.join(" AND ")})` : null;
  const clauses = [
    `WHERE ${["reportable", ...scope, ...ofHits].join(" AND ")}`,
    VISIT,
    `QUALIFY ${ofVisits.join(" AND ")}`,
  ];
  return `(${["SELECT * FROM hits", ...clauses].join("\n        ")})`;
}
