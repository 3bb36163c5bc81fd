// The SQL editor: a text area with transparent text, over a copy of that text which has the colours,
// the mark of an error and the list of completions.

/** @import { Position } from "../api.js" */
/** @import { Table } from "./tables.js" */

import { fill, h } from "../dom.js";
import { completions, tokens } from "./syntax.js";

/** Longer text is neither coloured nor completed, so that typing stays quick. */
const MAX_STYLED_LENGTH = 20_000;

export class Editor {
  /** @type {Table[]} */
  tables = [];
  #copy = h("pre", { ariaHidden: "true" });
  #input = h("textarea", {
    ariaLabel: "SQL",
    ariaAutoComplete: "list",
    spellcheck: false,
    autocapitalize: "off",
    autofocus: true,
  });
  #list = h("ul.completions", { id: "completions", role: "listbox", ariaLabel: "Completions" });
  /** @type {ReturnType<typeof completions>} */
  #offer = { start: 0, found: [] };
  #chosen = 0;
  /** Whether the user has asked for the list or moved in it. Until then Enter starts a new line. */
  #isChoosing = false;
  #errorAt = -1;
  element = h("div.editor", {}, h("div.text", {}, this.#copy, this.#input), this.#list);

  /**
   * @param {string} sql
   * @param {() => void} run
   */
  constructor(sql, run) {
    this.#input.placeholder = "SELECT * FROM top_pages";
    this.#input.setAttribute("aria-controls", this.#list.id);
    this.#input.onblur = this.#input.onclick = () => this.#complete(false);
    this.#input.oninput = (event) => {
      this.#errorAt = -1;
      this.#complete(event instanceof InputEvent && /^[\p{L}\d_."]$/u.test(event.data ?? ""));
    };
    this.#input.onkeydown = (event) => {
      const action = event.key === "Enter" && (event.ctrlKey || event.metaKey) ? run : this.#actionOf(event);
      if (!action) return;
      event.preventDefault();
      action();
    };
    this.#input.value = sql;
    this.#draw();
  }

  /** @param {string} sql */
  replaceAll(sql) {
    this.#input.select();
    this.insert(sql);
  }

  get text() {
    return this.#input.value;
  }

  /** What to run, which is the selection if there is one, and where it starts. */
  take() {
    const { selectionStart: start, selectionEnd: end } = this.#input;
    this.#errorAt = -1;
    this.#complete(false);
    return start < end ? { sql: this.text.slice(start, end), start } : { sql: this.text, start: 0 };
  }

  /**
   * @param {string} text
   * @param {number} [start]
   */
  insert(text, start = this.#input.selectionStart) {
    this.#input.focus();
    this.#input.setSelectionRange(start, this.#input.selectionEnd);
    // Unlike setRangeText, this can be undone.
    document.execCommand("insertText", false, text);
    this.#complete(false);
  }

  /**
   * Marks an error, and puts the caret there.
   * @param {Position} position Within the text from `start` on, counted in characters from 1.
   * @param {number} start
   */
  markError({ line, column }, start) {
    const lines = this.text.slice(start).split("\n", line);
    const before = [...lines.slice(0, -1), [...(lines.at(-1) ?? "")].slice(0, column - 1).join("")].join("\n");
    this.#errorAt = Math.min(start + before.length, this.text.trimEnd().length - 1);
    this.#input.setSelectionRange(this.#errorAt, this.#errorAt);
    this.#input.focus();
    this.#draw();
    this.#copy.querySelector("mark")?.scrollIntoView({ block: "nearest" });
  }

  /**
   * Tab and Enter are taken only while completions are shown, so the keyboard can leave the editor.
   * @param {KeyboardEvent} event
   */
  #actionOf({ key, ctrlKey }) {
    if (key === " " && ctrlKey) return () => this.#complete(true, true);
    const { start, found } = this.#offer;
    if (!found.length) return null;
    if (key === "Tab" || (key === "Enter" && this.#isChoosing))
      return () => this.insert(found[this.#chosen].name, start);
    if (key === "Escape") return () => this.#complete(false);
    if (key === "ArrowLeft" || key === "ArrowRight") this.#complete(false);
    if (key !== "ArrowDown" && key !== "ArrowUp") return null;
    return () => {
      this.#chosen = (this.#chosen + found.length + (key === "ArrowDown" ? 1 : -1)) % found.length;
      this.#isChoosing = true;
      this.#draw();
    };
  }

  /** @param {boolean} isWanted */
  #complete(isWanted, isChoosing = false) {
    const offers = isWanted && this.text.length <= MAX_STYLED_LENGTH;
    this.#offer = offers ? completions(this.text, this.#input.selectionStart, this.tables) : { start: 0, found: [] };
    [this.#chosen, this.#isChoosing] = [0, isChoosing];
    this.#draw();
  }

  #draw() {
    const { start, found } = this.#offer;
    const all = this.text.length <= MAX_STYLED_LENGTH ? tokens(this.text) : [];
    const spans = all.map(({ text, start, kind }) =>
      h(start <= this.#errorAt && this.#errorAt < start + text.length ? "mark" : "span", { className: kind }, text),
    );
    // The last newline gives an empty last line its height.
    fill(this.#copy, ...(spans.length ? spans : [this.text]), "\n");

    const options = found.map(({ name, type }, at) => {
      const option = h(
        "li",
        { id: `completion-${at}`, role: "option", ariaSelected: String(at === this.#chosen) },
        h("span", {}, name),
        h("small", {}, type),
      );
      option.onmousedown = (event) => {
        event.preventDefault();
        this.insert(name, start);
      };
      return option;
    });
    fill(this.#list, ...options);
    this.#input.setAttribute("aria-activedescendant", options[this.#chosen]?.id ?? "");
    if (!found.length) return;
    const word = spans[all.filter((token) => token.start <= start).length - 1] ?? this.#copy;
    const [place, frame] = [word.getBoundingClientRect(), this.element.getBoundingClientRect()];
    this.#list.style.top = `${place.bottom - frame.top + 4}px`;
    this.#list.style.left = `${Math.max(0, Math.min(place.left - frame.left - 8, frame.width - this.#list.offsetWidth))}px`;
  }
}
