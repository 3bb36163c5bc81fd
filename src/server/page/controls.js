// The controls that several screens have.

import { go, state, zone } from "./address.js";
import { h, picker } from "./dom.js";

/** @param {(zone: string) => void} [choose] */
export function zonePicker(choose = (zone) => go({ zone })) {
  const zones = new Set(["UTC", ...Intl.supportedValuesOf("timeZone")]);
  return picker(
    "Time zone",
    [...zones].map((name) => [name, name.replaceAll("_", " ")]),
    zone(),
    choose,
  );
}

/**
 * A checkbox for a flag in the address.
 * @param {string} name
 * @param {string} label
 * @param {import("./address.js").Changes} [also] What else changes with it.
 */
export function toggle(name, label, also = {}) {
  const checked = state().has(name);
  const box = h("input", {
    id: name,
    type: "checkbox",
    checked,
    onchange: () => go({ ...also, [name]: checked ? null : "on" }),
  });
  return h("label.toggle", {}, box, label);
}

/**
 * What an empty screen shows: ways to get data in.
 * @param {string} title
 * @param {[text: string, command: string][]} ways
 */
export function gettingStarted(title, ways) {
  const steps = ways.flatMap(([text, command]) => [h("p", {}, text), h("pre", {}, command)]);
  return h("div.card.notice", {}, h("h1", {}, title), ...steps);
}
