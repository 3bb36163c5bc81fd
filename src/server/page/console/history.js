// The statements that a role has run in this browser, newest first.

const MAX_ENTRIES = 50;
const MAX_LENGTH = 20_000;

/**
 * Whether SQL may be kept in the history and in the address.
 * @param {string} sql
 */
export const mayKeep = (sql) => sql.length <= MAX_LENGTH && !/password/i.test(sql);

/**
 * @param {string} role
 * @returns {string[]}
 */
export const remembered = (role) => JSON.parse(localStorage.getItem(`skein.history.${role}`) ?? "[]");

/**
 * @param {string} role
 * @param {string} sql
 */
export function remember(role, sql) {
  const entries = [sql, ...remembered(role).filter((own) => own !== sql)];
  localStorage.setItem(`skein.history.${role}`, JSON.stringify(entries.slice(0, MAX_ENTRIES)));
}

/** @param {string} role */
export const forget = (role) => localStorage.removeItem(`skein.history.${role}`);
