// A result as a table, a page at a time. Values are shown as the server wrote them.

/** @import { Result, Value } from "../api.js" */

import { fill, h } from "../dom.js";
import { count, isNumber } from "../format.js";

const MAX_PAGE_ROWS = 100;
const MAX_PAGE_CELLS = 5000;
const MAX_CELL_LENGTH = 2000;

/** @param {Result} result */
export function grid({ columns, types, rows }) {
  const size = Math.max(1, Math.min(MAX_PAGE_ROWS, Math.floor(MAX_PAGE_CELLS / columns.length)));
  const classes = types.map((type) => (isNumber(type) ? "number" : ""));
  const heads = columns.map((name, at) =>
    h("th", { className: classes[at], scope: "col" }, name, h("small", {}, types[at])),
  );
  const cell = (/** @type {Value} */ value, /** @type {number} */ at) => {
    const text = String(value ?? "NULL");
    const shown = text.length > MAX_CELL_LENGTH ? `${text.slice(0, MAX_CELL_LENGTH)}…` : text;
    return h("td", { className: value === null ? `null ${classes[at]}` : classes[at] }, shown);
  };

  let first = 0;
  const [body, place] = [h("tbody"), h("span")];
  const frame = h(
    "div.grid",
    { tabIndex: 0, role: "region", ariaLabel: "Result" },
    h("table", {}, h("thead", {}, h("tr", {}, ...heads)), body),
  );
  const previous = h("button", { onclick: () => turnTo(first - size) }, "Previous");
  const next = h("button", { onclick: () => turnTo(first + size) }, "Next");

  function turnTo(/** @type {number} */ start) {
    const page = rows.slice((first = start), start + size);
    fill(body, ...page.map((row) => h("tr", {}, ...row.map(cell))));
    place.textContent = `${count(start + 1)}–${count(start + page.length)} of ${count(rows.length)}`;
    [previous.disabled, next.disabled, frame.scrollTop] = [start === 0, start + size >= rows.length, 0];
  }
  turnTo(0);
  return h("div", {}, frame, rows.length > size && h("div.row.pages", {}, place, previous, next));
}
