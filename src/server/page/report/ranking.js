// A table of names and their figures, in which a name is a link that filters the report.

/** @import { Result, Value } from "../api.js" */

import { h } from "../dom.js";
import { count, isNumber } from "../format.js";
import { filterLink, filterText } from "./filters.js";

/**
 * @typedef {object} Column
 * @property {string} name In the result.
 * @property {string} label
 * @property {string} [filter] The filter that a click sets.
 * @property {(value: Value) => string} [show]
 * @property {boolean} [isGroup] Whether a value is written only in the first of its rows.
 */

/**
 * The last name of each row lies on a bar as long as its first figure.
 * @param {Result} result
 * @param {Column[]} columns
 */
export function ranking(result, columns) {
  const places = columns.map(({ name }) => result.columns.indexOf(name));
  const isFigure = places.map((at) => isNumber(result.types[at]));
  const measured = isFigure.indexOf(true);
  const longest = result.rows.reduce((most, row) => Math.max(most, Number(row[places[measured]])), 0);

  const rows = result.rows.map((row, index) => {
    const cells = columns.map((column, at) => {
      const value = row[places[at]];
      if (isFigure[at]) return h("td.number", {}, (column.show ?? count)(value));
      const above = result.rows[index - 1];
      if (column.isGroup && places.slice(0, at + 1).every((place) => above?.[place] === row[place])) return h("td");
      const cell = h("td.name", {}, name(column, value));
      if (at === measured - 1) cell.style.setProperty("--share", `${(100 * Number(row[places[measured]])) / longest}%`);
      return cell;
    });
    return h("tr", {}, ...cells);
  });
  const heads = columns.map(({ label }, at) => h(isFigure[at] ? "th.number" : "th", { scope: "col" }, label));
  return h("table.ranking", {}, h("thead", {}, h("tr", {}, ...heads)), h("tbody", {}, ...rows));
}

/**
 * @param {Column} column
 * @param {Value} value
 */
function name({ filter, show }, value) {
  const own = value === null ? null : String(value);
  const text = filter ? filterText(filter, own) : (show?.(value) ?? own ?? "–");
  return filter ? h("a", { href: filterLink(filter, own), title: text }, text) : h("span", { title: text }, text);
}
