// The SQL console. Each run is a session of its own, and Cancel closes its connection.

import { changed, state } from "../address.js";
import { ServerError, csv, query } from "../api.js";
import { zonePicker } from "../controls.js";
import { failure, fill, h, note } from "../dom.js";
import { Editor } from "./editor.js";
import { forget, mayKeep, remember, remembered } from "./history.js";
import { wasFollowed } from "./link.js";
import { output, saveFile } from "./output.js";
import { listTables, tableList } from "./tables.js";

const MAX_ROWS = 10_000;

/** The editor's text when the console was last left, and the SQL that the address had then. */
let draft = { role: "", addressed: "", text: "" };

/**
 * @param {AbortSignal} leaving
 * @param {string} role
 */
export async function consoleScreen(leaving, role) {
  let addressed = state().get("sql") ?? "";
  const isResumed = draft.role === role && [draft.addressed, ""].includes(addressed);
  const isFollowed = wasFollowed(addressed);
  const editor = new Editor(isResumed && !isFollowed ? draft.text : addressed, run);
  leaving.addEventListener("abort", () => (draft = { role, addressed, text: editor.text }));
  const [tables, past, problem] = [h("div"), h("div.history"), h("div")];
  const results = h(
    "div.card.results",
    {},
    note("Results appear here. A selection runs by itself, and Ctrl+Space completes a name."),
  );
  const start = h("button.primary", { onclick: run, title: "Ctrl+Enter" }, "Run");
  const cancel = h("button", { disabled: true }, "Cancel");

  /** Runs one request at a time, which Cancel stops. */
  async function attempt(/** @type {(signal: AbortSignal) => Promise<void>} */ work) {
    if (!cancel.disabled) return;
    const stop = new AbortController();
    cancel.onclick = () => stop.abort();
    [cancel.disabled, results.ariaBusy, start.ariaDisabled] = [false, "true", "true"];
    fill(problem);
    try {
      await work(AbortSignal.any([stop.signal, leaving]));
    } catch (error) {
      fill(
        problem,
        stop.signal.aborted
          ? h("p.note", { role: "status" }, "Cancelled. Anything that had been committed stays.")
          : failure(error),
      );
    }
    [cancel.disabled, results.ariaBusy, start.ariaDisabled] = [true, "false", "false"];
  }

  function run() {
    const { sql, start } = editor.take();
    if (!sql.trim()) return;
    attempt(async (signal) => {
      if (mayKeep(editor.text) && editor.text !== addressed) {
        addressed = editor.text;
        history.pushState(null, "", changed({ sql: addressed }));
      }
      if (mayKeep(sql)) remember(role, sql);
      drawHistory();
      fill(results);
      const result = await query(sql, { signal, limit: MAX_ROWS }).catch((error) => {
        if (error instanceof ServerError && error.position) editor.markError(error.position, start);
        throw error;
      });
      fill(
        results,
        output(result, () => attempt(async (signal) => saveFile(await csv(sql, signal)))),
      );
      if (result.command !== "SELECT" || sql.includes(";")) drawTables();
    });
  }

  async function drawTables() {
    try {
      editor.tables = await listTables(leaving);
      fill(tables, ...tableList(editor.tables, (name) => editor.insert(name)));
    } catch (error) {
      fill(tables, failure(error));
    }
  }

  function drawHistory() {
    const entries = remembered(role).map((sql) =>
      h("button.plain.code", { title: sql, onclick: () => editor.replaceAll(sql) }, h("span", {}, sql)),
    );
    const onclick = () => {
      forget(role);
      drawHistory();
    };
    fill(
      past,
      ...(entries.length
        ? [h("div.row", {}, h("h2", {}, "History"), h("button.plain", { onclick }, "Clear")), ...entries]
        : []),
    );
  }

  drawTables();
  drawHistory();
  if (isFollowed) run();
  const actions = h(
    "div.row.actions",
    {},
    start,
    cancel,
    h("small", {}, "Ctrl+Enter runs"),
    zonePicker((zone) => history.replaceState(null, "", changed({ zone }))),
  );
  return h(
    "div.console",
    {},
    h("h1.hidden", {}, "Console"),
    h("div", {}, h("div.card", {}, editor.element, actions, problem), results),
    h("aside.card", {}, tables, past),
  );
}
