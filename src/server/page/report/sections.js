// The panels of the report, each a named query.

/** @import { Panel } from "../panel.js" */
/** @import { Column } from "./ranking.js" */
/** @import { Scope } from "./scope.js" */

import { chart } from "../chart.js";
import { amount, day } from "../format.js";
import { panel } from "../panel.js";
import { funnel, retention } from "./journeys.js";
import { ranking } from "./ranking.js";

/**
 * @param {string} name
 * @param {string} label
 * @param {string} [filter]
 * @returns {Column}
 */
const column = (name, label, filter) => ({ name, label, filter });

const VISITS = column("visits", "Visits");
const REVENUE = { ...column("revenue", "Revenue"), show: amount };
const PAGE = column("page", "Page", "page");
const EVENT = column("event_name", "Event", "event");
const SOURCE = column("source", "Source", "source");
const NO_EVENTS = "No events in this range. A page sends one with skein.track(name, properties).";

/**
 * @param {Scope} scope
 * @returns {{title: string, panels: Panel[]}[]}
 */
export function sections(scope) {
  /** @type {(title: string, name: string, columns: Column[], options?: {n?: number, empty?: string, className?: string}) => Panel} */
  const table = (title, name, columns, { n, ...options } = {}) => {
    const sql = () => `SELECT * FROM ${scope.call(name, n ? [`n => ${n}`] : [])}`;
    return panel({ title, sql, draw: (result) => ranking(result, columns), ...options });
  };
  /**
   * For a named query whose rows are finer than the panel's, as a source's are by its channel.
   * @type {(title: string, name: string, columns: Column[], empty?: string) => Panel}
   */
  const totals = (title, name, columns, empty) => {
    const outputs = columns.map(({ name }, at) => (at ? `sum(${name}) AS ${name}` : name)).join(", ");
    const sql = () =>
      `SELECT ${outputs} FROM ${scope.call(name, ["n => NULL"])}\nGROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10`;
    return panel({ title, sql, draw: (result) => ranking(result, columns), empty });
  };
  /** @type {(title: string, name: string, columns: string) => Panel} */
  const daily = (title, name, columns) =>
    panel({
      title,
      sql: () => `SELECT ${columns} FROM ${scope.call(name)}`,
      draw: (result) => chart(result, { ...scope.period.range, unit: "day" }),
    });

  const sources = [
    table("Channels", "top_channels", [column("channel", "Channel", "channel"), VISITS, REVENUE]),
    totals("Sources", "top_sources", [SOURCE, VISITS, REVENUE]),
    totals(
      "Campaigns",
      "top_campaigns",
      [column("campaign", "Campaign", "campaign"), VISITS, REVENUE],
      "No visit in this range began with a utm_campaign parameter.",
    ),
    table("Referring domains", "top_referring_domains", [column("domain", "Domain", "domain"), VISITS], { n: 10 }),
  ];
  const pages = [
    table("Top pages", "top_pages", [PAGE, column("pageviews", "Views")], { className: "third" }),
    table("Entry pages", "top_entry_pages", [{ ...PAGE, filter: "entry" }, VISITS, column("bounces", "Bounces")], {
      className: "third",
    }),
    table("Exit pages", "top_exit_pages", [{ ...PAGE, filter: "exit" }, VISITS], { className: "third" }),
    table("Top pages by browser", "top_pages_by_browser", [
      { ...PAGE, isGroup: true },
      column("browser", "Browser", "browser"),
      column("browser_pageviews", "Views"),
    ]),
    table("Pages seen before the top pages", "top_pages_by_previous_top_pages", [
      { ...PAGE, isGroup: true },
      column("previous_page", "Came from", "page"),
      column("transitions", "Times"),
    ]),
  ];
  const audience = [
    table("Countries", "top_countries", [column("country_code", "Country", "country"), VISITS]),
    totals("Browsers", "top_devices", [column("browser", "Browser", "browser"), VISITS]),
    totals("Devices", "top_devices", [column("device", "Device", "device"), VISITS]),
    totals("Operating systems", "top_devices", [column("operating_system", "System", "system"), VISITS]),
  ];
  const events = [
    table("Top events", "top_events", [EVENT, column("events", "Events"), column("visitors", "Visitors"), REVENUE], {
      empty: NO_EVENTS,
    }),
    panel({
      title: "Event properties",
      // A site may send any number of different properties.
      sql: () => `SELECT * FROM ${scope.call("top_event_properties", ["n => 5"])}\nLIMIT 500`,
      draw: (result) =>
        ranking(result, [
          { ...EVENT, isGroup: true },
          { ...column("property", "Property"), isGroup: true },
          column("value", "Value"),
          column("events", "Events"),
        ]),
      empty: NO_EVENTS,
    }),
  ];
  const days = [
    daily("Page views by day", "pageviews", "day, pageviews"),
    daily("Revenue by day", "revenue", "day, revenue"),
    daily("Revenue from the top referring domains", "revenue_from_top_referring_domains", "day, domain, revenue"),
    daily(
      "The same, of visitors who first came from Google",
      "revenue_from_top_referring_domains_first_visit_google",
      "day, domain, revenue",
    ),
    table(
      "Traffic",
      "traffic",
      [
        { ...column("day", "Day"), show: day },
        column("visitors", "Visitors"),
        VISITS,
        column("pageviews", "Views"),
        column("orders", "Orders"),
        column("units", "Units"),
        REVENUE,
      ],
      { className: "wide" },
    ),
  ];
  return [
    { title: "Sources", panels: sources },
    { title: "Pages", panels: pages },
    { title: "Audience", panels: audience },
    { title: "Events", panels: events },
    { title: "Journeys", panels: [funnel(scope), retention(scope)] },
    { title: "By day", panels: days },
  ];
}
