// A card that shows one query, how long it took, and a link to it in the console.

/** @import { Result } from "./api.js" */

import { query } from "./api.js";
import { consoleLink } from "./console/link.js";
import { failure, fill, h, note } from "./dom.js";
import { count, elapsed } from "./format.js";

/** @typedef {{element: HTMLElement, load: (signal: AbortSignal) => Promise<void>}} Panel */

const MAX_ROWS = 100_000;

/** Fewer than the six connections that a browser opens to a host, so that a click is never kept waiting. */
const CONCURRENT_QUERIES = 3;

const LIVE_PAUSE_MS = 5000;

/**
 * @param {object} options
 * @param {string} options.title
 * @param {() => string} options.sql Called for each load, since a range may follow the clock.
 * @param {(result: Result) => HTMLElement} options.draw
 * @param {string} [options.empty] What to say if there are no rows.
 * @param {string} [options.className]
 * @param {HTMLElement} [options.controls]
 * @returns {Panel}
 */
export function panel({ title, sql, draw, empty = "Nothing in this range.", className = "", controls }) {
  const [took, body] = [h("span.took"), h("div.body")];
  const head = h("div.head", {}, h("h3", {}, title), took, consoleLink(sql(), title));
  const element = h(
    "section",
    { className: `card panel ${className}`, ariaLabel: title, ariaBusy: "true" },
    head,
    controls,
    body,
  );
  let [shownSql, shownRows] = [sql(), ""];

  async function load(/** @type {AbortSignal} */ signal) {
    try {
      if (shownSql !== (shownSql = sql())) head.lastChild?.replaceWith(consoleLink(shownSql, title));
      const result = await query(shownSql, { signal, limit: MAX_ROWS });
      if (result.truncated) throw new Error(`There are more than ${count(MAX_ROWS)} rows. Ask for fewer.`);
      took.textContent = elapsed(result.milliseconds);
      // Drawing the same rows again would take away the focus and the scroll position.
      if (shownRows !== (shownRows = JSON.stringify(result.rows)))
        fill(body, result.rows.length ? draw(result) : note(empty));
    } catch (error) {
      if (signal.aborted) return;
      took.textContent = shownRows = "";
      fill(body, failure(error));
    }
    element.ariaBusy = "false";
  }
  return { element, load };
}

/**
 * Loads panels in order and, if `isLive`, again and again while the tab is visible.
 * @param {Pick<Panel, "load">[]} panels
 * @param {boolean} isLive
 * @param {AbortSignal} signal
 */
export async function loadAll(panels, isLive, signal) {
  while (!signal.aborted) {
    const waiting = panels.values();
    const work = async () => {
      for (const { load } of waiting) await load(signal);
    };
    await Promise.all(Array.from({ length: CONCURRENT_QUERIES }, work));
    if (!isLive) return;
    await new Promise((resolve) => setTimeout(() => requestAnimationFrame(resolve), LIVE_PAUSE_MS));
  }
}
