// As much of SQL's syntax as the editor needs to colour it and to complete names.

/** @import { Table } from "./tables.js" */

const KEYWORDS = new Set(
  `ALL ALTER AND AS ASC BETWEEN BY CASE CREATE CROSS DELETE DESC DISTINCT DROP ELSE END EXCEPT EXISTS EXPLAIN FALSE FILTER FROM FULL
   GRANT GROUP HAVING ILIKE IN INSERT INTERSECT INTERVAL INTO IS JOIN LEFT LIKE LIMIT NOT NULL OFFSET ON OR ORDER OVER PARTITION QUALIFY
   RETURNING RIGHT SELECT SET TABLE THEN TRUE UNION UPDATE USING VALUES VIEW WHEN WHERE WITH`.split(/\s+/),
);

const TOKEN =
  /(?<comment>--.*|\/\*[^]*?(?:\*\/|$))|(?<string>'[^']*'?)|(?<number>\d[\d.]*)|(?<name>"[^"]*"?|[\p{L}_][\p{L}\d_$]*)|\s+|[^]/gu;

const MAX_COMPLETIONS = 12;

/** @typedef {{text: string, start: number, kind: string}} Token */

/**
 * @param {string} sql
 * @returns {Token[]} They cover the whole text.
 */
export function tokens(sql) {
  return Array.from(sql.matchAll(TOKEN), ({ 0: text, index, groups = {} }) => {
    const kind = KEYWORDS.has(text.toUpperCase()) ? "keyword" : Object.keys(groups).find((name) => groups[name]);
    return { text, start: index, kind: kind ?? "" };
  });
}

/**
 * The names that could finish the word before the caret, and where that word starts. After FROM they
 * are tables; elsewhere they are first the columns of the tables that the text names.
 * @param {string} sql
 * @param {number} caret
 * @param {Table[]} tables
 */
export function completions(sql, caret, tables) {
  const all = tokens(sql);
  const current = all.find(({ start, text }) => start < caret && caret <= start + text.length);
  if (["comment", "string", "number"].includes(current?.kind ?? "")) return { start: caret, found: [] };
  let start = current?.kind === "name" || current?.kind === "keyword" ? current.start : caret;
  const before = all.filter((token) => token.start < start && token.text.trim());
  const qualifier = before.at(-1)?.text === "." ? before.at(-2) : undefined;
  const wantsTable = /^(from|join|into|update|table)$/i.test(before.at(qualifier ? -3 : -1)?.text ?? "");
  if (wantsTable && qualifier) start = qualifier.start;

  const words = new Set(all.map(({ text }) => text.toLowerCase()));
  const named = tables.filter(({ name }) => words.has(name.toLowerCase().replace(/^.*\./, "")));
  const columns = (named.length ? named : tables.filter(({ isView }) => !isView)).flatMap(({ columns }) => columns);
  const tablesFirst = [...tables].sort((a, b) => Number(a.isView) - Number(b.isView));
  const relations = tablesFirst.map(({ name, isView }) => ({ name, type: isView ? "view" : "table" }));
  const typed = sql.slice(start, caret).toLowerCase();
  const candidates = wantsTable ? relations : columns;
  const fitting = candidates.filter(({ name }) =>
    [name, name.slice(1)].slice(0, name[0] === '"' ? 2 : 1).some((own) => own.toLowerCase().startsWith(typed)),
  );
  const isWhole = KEYWORDS.has(typed.toUpperCase()) || fitting.some(({ name }) => name.toLowerCase() === typed);
  return {
    start,
    found: isWhole ? [] : [...new Map(fitting.map((own) => [own.name, own])).values()].slice(0, MAX_COMPLETIONS),
  };
}
