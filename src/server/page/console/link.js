// Links to the console. SQL in an address is shown and not run, since any site can link here; only
// SQL that this page has just offered runs at once.

import { link } from "../address.js";
import { h } from "../dom.js";

/** @type {string | null} */
let followed = null;

/**
 * @param {string} sql
 * @param {string} title
 */
export function consoleLink(sql, title) {
  const onclick = (/** @type {MouseEvent} */ event) => {
    if (!event.ctrlKey && !event.metaKey && !event.shiftKey) followed = sql;
  };
  return h(
    "a.sql",
    { href: link("console", { sql }), ariaLabel: `Open the SQL of ${title} in the console`, onclick },
    "SQL",
  );
}

/**
 * Whether the user has just followed such a link to this SQL. True only once.
 * @param {string} sql
 */
export function wasFollowed(sql) {
  const was = followed === sql;
  followed = null;
  return was;
}
