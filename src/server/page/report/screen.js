// The web report.

import { go, state } from "../address.js";
import { query } from "../api.js";
import { gettingStarted, toggle, zonePicker } from "../controls.js";
import { h, picker } from "../dom.js";
import { loadAll } from "../panel.js";
import { filterChips } from "./filters.js";
import { overview, visitorsNow } from "./overview.js";
import { periodPicker } from "./period.js";
import { Scope } from "./scope.js";
import { sections } from "./sections.js";

const SITES = "SELECT site::text, min(ts)::date, max(ts)::date FROM hits WHERE reportable GROUP BY 1 ORDER BY 1";

/** @param {AbortSignal} signal */
export async function reportScreen(signal) {
  const { rows: sites } = await query(SITES, { signal });
  if (!sites.length) {
    return gettingStarted("No hits yet", [
      [
        "Collect them live. The first command prints a script tag for your pages.",
        "skein site example.com --url https://stats.example.com\nskein serve --http-listen 127.0.0.1:4242 --collect-listen 0.0.0.0:5534",
      ],
      [
        "Or start from the log that your web server has written.",
        "skein load hits /var/log/nginx/ --set site=example.com",
      ],
      ["Or look around a made-up shop first.", "skein demo"],
    ]);
  }
  const site = state().get("site") ?? "";
  const chosen = sites.some(([name]) => name === site) ? sites.filter(([name]) => name === site) : sites;
  const days = chosen.flatMap(([, first, last]) => [String(first), String(last)]).sort();
  const scope = new Scope({ first: days[0], last: days[days.length - 1] });

  const names = sites.flatMap(([name]) => (name ? [String(name)] : []));
  const [now, top, groups] = [visitorsNow(scope), overview(scope), sections(scope)];
  const toolbar = h(
    "div.toolbar",
    {},
    picker(
      "Site",
      [["", "All sites"], ...names.map((name) => /** @type {[string, string]} */ ([name, name]))],
      site,
      (site) => go({ site: site || null }),
    ),
    ...periodPicker(scope.period),
    zonePicker(),
    toggle("live", "Live"),
    now.element,
  );
  const chips = filterChips();
  const { last } = scope.period;
  // Titles and axes show the days, so a live report is drawn afresh after midnight.
  const midnight = { load: async () => void (scope.period.last !== last && dispatchEvent(new Event("hashchange"))) };
  loadAll([midnight, ...top, now, ...groups.flatMap(({ panels }) => panels)], state().has("live"), signal);
  return h(
    "div.report",
    {},
    h("h1.hidden", {}, "Report"),
    toolbar,
    chips.length > 0 && h("div.row.filters", {}, "Only visits with", ...chips),
    ...top.map(({ element }) => element),
    ...groups.flatMap(({ title, panels }) => [
      h("h2", {}, title),
      h("div.panels", {}, ...panels.map(({ element }) => element)),
    ]),
  );
}
