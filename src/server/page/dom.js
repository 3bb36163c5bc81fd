// Elements, built without markup: a string is always a text node.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K | `${K}.${string}`} selector The tag, and any classes after dots.
 * @param {Partial<HTMLElementTagNameMap[K]>} [properties]
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[K]}
 */
export function h(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(/** @type {K} */ (tag));
  if (classes.length) element.classList.add(...classes);
  fill(element, ...children);
  return Object.assign(element, properties);
}

/**
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...children.flatMap((child) => child || []));
}

/** @param {unknown} error */
export const failure = (error) =>
  h("p.error", { role: "alert" }, error instanceof Error ? error.message : String(error));

/** @param {string} text */
export const note = (text) => h("p.note", {}, text);

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export const field = (label, control) => h("label.field", {}, h("span", {}, label), control);

/**
 * A labelled list to choose from. A value that is not among the choices is added to them.
 * @param {string} label
 * @param {[value: string, text: string][]} choices
 * @param {string} value
 * @param {(value: string) => void} choose
 */
export function picker(label, choices, value, choose) {
  const all = choices.some(([own]) => own === value) ? choices : [...choices, [value, value]];
  const select = h("select", { id: label, value }, ...all.map(([value, text]) => h("option", { value }, text)));
  select.onchange = () => choose(select.value);
  return field(label, select);
}

/**
 * Gives an input a list of suggestions, and returns a function that fills the list.
 * @param {HTMLInputElement} input It must have an id and a parent.
 */
export function suggestions(input) {
  const list = h("datalist", { id: `${input.id}-suggestions` });
  input.setAttribute("list", list.id);
  input.autocomplete = "off";
  input.after(list);
  return (/** @type {string[]} */ values) => fill(list, ...values.map((value) => h("option", { value })));
}

/**
 * Something chosen, as a link that takes it away.
 * @param {string} label
 * @param {string} value
 * @param {string} href
 */
export function chip(label, value, href) {
  const ariaLabel = `Remove ${label} ${value}`;
  return h("a.chip", { href, ariaLabel, title: value }, h("span", {}, label), h("b", {}, value), "×");
}

/**
 * A form that stays on the page.
 * @param {string} className
 * @param {() => void} submit
 * @param {Child[]} children
 */
export function form(className, submit, ...children) {
  const element = h("form", { className }, ...children);
  element.onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return element;
}
