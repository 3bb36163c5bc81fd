// Values as SQL. They are written out, and not sent as parameters, so that a panel's SQL runs as it is shown.

/** @param {string} text */
export const literal = (text) => `'${text.replaceAll("'", "''")}'`;
