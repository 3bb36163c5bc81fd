// The tables and views that the role can see: for the list beside the editor, and for completion.

import { query } from "../api.js";
import { h } from "../dom.js";
import { day, plural } from "../format.js";

/**
 * @typedef {object} Table
 * @property {string} name As SQL must write it.
 * @property {boolean} isView
 * @property {string} size
 * @property {string} days
 * @property {{name: string, type: string}[]} columns
 */

const TABLES = `
SELECT CASE WHEN pg_table_is_visible(c.oid) THEN '' ELSE quote_ident(n.nspname) || '.' END || quote_ident(c.relname),
       c.relkind IN ('v', 'm') OR n.nspname = 'skein', quote_ident(a.attname),
       replace(format_type(a.atttypid, a.atttypmod), 'timestamp with time zone', 'timestamptz'),
       coalesce(p.rows, 0), pg_size_pretty(p.bytes), p.days, p.first, p.last
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
LEFT JOIN (
    SELECT table_name, sum(rows) AS rows, sum(bytes) AS bytes, count(day) AS days, min(day) AS first, max(day) AS last
    FROM skein.partitions GROUP BY 1
) p ON p.table_name = CASE n.nspname WHEN 'public' THEN '' ELSE n.nspname || '.' END || c.relname
WHERE c.relkind IN ('r', 'p', 'v', 'm') AND n.nspname NOT IN ('pg_catalog', 'information_schema')
  AND (has_table_privilege(c.oid, 'SELECT') OR n.nspname = 'analytics')
ORDER BY 1, a.attnum`;

/** @param {AbortSignal} signal */
export async function listTables(signal) {
  /** @type {Table[]} */
  const tables = [];
  for (const [name, isView, column, type, rows, bytes, days, first, last] of (await query(TABLES, { signal })).rows) {
    if (tables.at(-1)?.name !== name) {
      const size = bytes ? `${plural(rows, "row")} · ${bytes}` : "";
      tables.push({
        name: String(name),
        isView: !!isView,
        size,
        days: days ? `${plural(days, "day")}, ${day(first)} – ${day(last)}` : "",
        columns: [],
      });
    }
    tables.at(-1)?.columns.push({ name: String(column), type: String(type) });
  }
  return tables;
}

/**
 * @param {Table[]} tables
 * @param {(text: string) => void} insert Puts a name into the editor.
 */
export function tableList(tables, insert) {
  const entry = (/** @type {Table} */ { name, size, days, columns }) => {
    const details = h(
      "details",
      {},
      h("summary", {}, h("b", {}, name), size && h("small", {}, size), days && h("small", {}, days)),
    );
    // A feed's table has over a thousand columns, so they are listed only when asked for.
    const list = () =>
      details.append(
        ...columns.map(({ name, type }) =>
          h("button.plain", { onclick: () => insert(name) }, h("span", {}, name), h("small", {}, type)),
        ),
      );
    details.addEventListener("toggle", list, { once: true });
    return details;
  };
  const views = tables.filter(({ isView }) => isView);
  return [
    h("h2", {}, "Tables"),
    ...tables.filter(({ isView }) => !isView).map(entry),
    h("details.views", {}, h("summary", {}, h("h2", {}, `Views (${views.length})`)), ...views.map(entry)),
  ];
}
