// Logging in and out.

import { hasLogin, logIn, logOut } from "./api.js";
import { failure, field, form, h } from "./dom.js";

/** Kept, so that a wrong password does not cost typing the role again. */
let lastRole = "";

/**
 * @param {unknown} refusal
 * @param {() => void} redraw
 */
export function loginScreen(refusal, redraw) {
  const role = h("input", {
    value: lastRole,
    required: true,
    autofocus: !lastRole,
    autocomplete: "username",
    autocapitalize: "off",
  });
  const password = h("input", { type: "password", autofocus: !!lastRole, autocomplete: "current-password" });
  const submit = () => {
    logIn((lastRole = role.value), password.value);
    redraw();
  };
  const parts = [field("Role", role), field("Password", password), hasLogin() && failure(refusal)];
  logOut();
  return form("card login", submit, h("h1", {}, "Log in"), ...parts, h("button.primary", {}, "Log in"));
}

/**
 * @param {string} role
 * @param {() => void} redraw
 */
export function account(role, redraw) {
  const onclick = () => {
    logOut();
    redraw();
  };
  return h("div.account", {}, h("span", {}, `Role: ${role}`), hasLogin() && h("button", { onclick }, "Log out"));
}
