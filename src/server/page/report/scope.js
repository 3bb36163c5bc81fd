// What a report is about: a site, a period and filters, as the arguments of the named queries.

/** @import { Days, Range } from "./period.js" */

import { state } from "../address.js";
import { literal } from "../sql.js";
import { filteredHits } from "./filters.js";
import { period } from "./period.js";

export class Scope {
  /** @param {Days} stored The days that have hits. */
  constructor(stored) {
    this.stored = stored;
    this.site = state().get("site");
  }

  get period() {
    return period(this.stored);
  }

  /**
   * @param {string} name A named query.
   * @param {string[]} [others] Its other arguments, as SQL.
   * @param {Range} [range]
   */
  call(name, others = [], range = this.period.range) {
    const [since, until] = [range.since, range.until].map(literal);
    const ofSite = this.site ? [`site::text = ${literal(this.site)}`] : [];
    const hits = filteredHits([`ts >= ${since}`, `ts < ${until}`, ...ofSite]);
    const values = [`since => ${since}`, `until => ${until}`, ...this.siteArgument(), ...others].join(", ");
    return `analytics.${name}(${values}${hits ? `,\n    hits => ${hits}` : ""})`;
  }

  siteArgument() {
    return this.site ? [`site => ${literal(this.site)}`] : [];
  }
}
