// What the console shows of a result: its size and time, a table or a chart, and a download.

/** @import { Result } from "../api.js" */

import { changed, state } from "../address.js";
import { chart } from "../chart.js";
import { fill, h, note } from "../dom.js";
import { elapsed, plural } from "../format.js";
import { grid } from "./grid.js";

/**
 * @param {Result} result
 * @param {() => void} download
 */
export function output(result, download) {
  const size = result.truncated ? `The first ${plural(result.rows.length, "row")}` : plural(result.rows.length, "row");
  const summary = h(
    "span.summary",
    { role: "status" },
    `${result.columns.length ? size : result.command} · ${elapsed(result.milliseconds)}`,
  );
  const notices = result.notices.map(note);
  if (!result.columns.length) return h("div", {}, summary, ...notices);

  const body = h("div");
  const views = ["table", "chart"].map((name) =>
    h("button", { name, onclick: () => choose(name) }, name === "table" ? "Table" : "Chart"),
  );
  function choose(/** @type {string} */ name) {
    history.replaceState(null, "", changed({ as: name === "chart" ? name : null }));
    for (const view of views) view.ariaPressed = String(view.name === name);
    fill(
      body,
      name === "table" ? grid(result) : result.rows.length ? chart(result) : note("There are no rows to draw."),
    );
  }
  choose(state().get("as") === "chart" ? "chart" : "table");
  const save = result.command === "SELECT" && h("button", { onclick: download }, "Download CSV");
  return h("div.tall", {}, h("div.row", {}, summary, h("div.switch", {}, ...views), save), ...notices, body);
}

/** @param {Blob} file */
export function saveFile(file) {
  const href = URL.createObjectURL(file);
  h("a", { href, download: "result.csv" }).click();
  // The browser may still be reading it after the click.
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
