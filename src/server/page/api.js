// Requests to the server. Each carries its login itself: there is no cookie for another site to borrow.

import { zone } from "./address.js";

/** @typedef {string | number | boolean | null} Value */
/**
 * @typedef {object} Result
 * @property {string[]} columns
 * @property {string[]} types
 * @property {Value[][]} rows
 * @property {string} command
 * @property {boolean} truncated
 * @property {string[]} notices
 * @property {number} milliseconds
 */
/** @typedef {{line: number, column: number}} Position */

const LOGIN = "skein.login";

export class ServerError extends Error {
  /** @param {{message: string, sqlstate?: string, position?: Position}} error */
  constructor({ message, sqlstate, position }) {
    super(message);
    this.sqlstate = sqlstate;
    this.position = position;
  }
}

/** @param {unknown} error */
export const isLoginError = (error) => error instanceof ServerError && !!error.sqlstate?.startsWith("28");

export const hasLogin = () => sessionStorage.getItem(LOGIN) !== null;

/**
 * Keeps a login until the tab closes.
 * @param {string} role
 * @param {string} password
 */
export function logIn(role, password) {
  sessionStorage.setItem(LOGIN, btoa(String.fromCharCode(...new TextEncoder().encode(`${role}:${password}`))));
}

export const logOut = () => sessionStorage.removeItem(LOGIN);

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function request(path, options) {
  const headers = new Headers(options.headers);
  if (hasLogin()) headers.set("Authorization", `Basic ${sessionStorage.getItem(LOGIN)}`);
  // Leaving out the browser's own credentials also keeps it from showing its login dialog.
  const response = await fetch(path, { ...options, headers, credentials: "omit" }).catch((error) => {
    throw options.signal?.aborted ? error : new Error("The server does not answer.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new ServerError(error?.message ? error : { message: error ?? `The server answers ${response.status}.` });
}

/**
 * @param {string} sql
 * @param {{signal: AbortSignal, limit?: number}} options
 * @returns {Promise<Result>}
 */
export async function query(sql, { signal, limit }) {
  const body = JSON.stringify({ sql, limit, settings: { TimeZone: zone() } });
  const response = await request("sql", { method: "POST", body, signal });
  const text = (await response.text()).trimEnd();
  // A query that fails after its first rows leaves the document unfinished, and adds a line.
  const last = text.slice(text.lastIndexOf("\n") + 1);
  if (last.startsWith('{"error":')) throw new ServerError(JSON.parse(last).error);
  return JSON.parse(text);
}

/**
 * All rows of a query, as CSV. It runs read-only, so that a download repeats no change.
 * @param {string} sql
 * @param {AbortSignal} signal
 */
export async function csv(sql, signal) {
  const body = JSON.stringify({ sql, settings: { TimeZone: zone() }, read_only: true });
  const headers = { Accept: "text/csv" };
  const response = await request("sql", { method: "POST", body, signal, headers }).catch((error) => {
    if (error.sqlstate !== "25006") throw error;
    throw new Error("A download runs the text again, so the text must change nothing. Select only the query.");
  });
  return response.blob().catch((error) => {
    throw signal.aborted ? error : new Error("The query failed or the connection broke before the last row.");
  });
}

/**
 * A list of names from Prometheus's API.
 * @param {string} route
 * @param {Record<string, string>} parameters
 * @param {AbortSignal} signal
 * @returns {Promise<string[]>}
 */
export async function names(route, parameters, signal) {
  const response = await request(`api/v1/${route}?${new URLSearchParams(parameters)}`, { signal });
  return (await response.json()).data;
}
