// The page's state, which lives in the address as #screen?name=value, so that links and Back work.

/** @typedef {Record<string, string | string[] | null>} Changes A value of null removes its name. */

export const screen = () => location.hash.slice(1).split("?")[0] || "report";

export const state = () => new URLSearchParams(location.hash.replace(/^[^?]*/, ""));

/** The time zone of every query. */
export const zone = () => state().get("zone") || Intl.DateTimeFormat().resolvedOptions().timeZone;

/**
 * The address of a screen in a new state. Only the time zone carries over.
 * @param {string} name
 * @param {Changes} [values]
 */
export function link(name, values = {}) {
  return address(name, new URLSearchParams(), { zone: state().get("zone"), ...values });
}

/**
 * The address of this screen with some changes.
 * @param {Changes} changes
 */
export const changed = (changes) => address(screen(), state(), changes);

/** @param {Changes} changes */
export function go(changes) {
  location.hash = changed(changes);
}

/**
 * @param {string} name
 * @param {URLSearchParams} values
 * @param {Changes} changes
 */
function address(name, values, changes) {
  for (const [key, value] of Object.entries(changes)) {
    values.delete(key);
    for (const each of [value ?? []].flat()) values.append(key, each);
  }
  return `#${name}${values.size ? "?" : ""}${values}`;
}
