#!/usr/bin/env python3
"""Gives random queries and changes to roles under random policies, on PostgreSQL and on skein.

Each must give the same rows, count or error on both. skein's cache is on, and the few queries recur
under every role and policy, so that an entry which outlived its policy would be found.
"""

import argparse
import os
import random
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from compare import ask, postgres, skein, verdict

SETUP = """
CREATE ROLE staff; CREATE ROLE ann IN ROLE staff; CREATE ROLE bob IN ROLE staff; CREATE ROLE cy;
CREATE ROLE boss;
CREATE TABLE sales (id int PRIMARY KEY, day date NOT NULL, site int, clerk text, n int) {layout};
CREATE TABLE members (who text, site int);
INSERT INTO members VALUES ('ann', 1), ('ann', 2), ('bob', 2), ('cy', NULL);
CREATE VIEW by_owner AS SELECT * FROM sales;
CREATE VIEW by_reader WITH (security_invoker) AS SELECT * FROM sales;
GRANT ALL ON sales, members, by_owner, by_reader TO public;
ALTER TABLE sales OWNER TO boss; ALTER VIEW by_owner OWNER TO ann;
ALTER TABLE sales ENABLE ROW LEVEL SECURITY; SET shop.site = 1
"""
GRAMMAR = {
    "role": "ann|ann|bob|bob|cy|boss",
    "to": "public|public|staff|ann|bob, cy",
    "name": "p1|p2|p3|p4",
    "kind": "PERMISSIVE|PERMISSIVE|PERMISSIVE|RESTRICTIVE",
    "site": "1|2|3",
    "id": "|".join(map(str, range(40))),
    "day": "'2024-03-01'|'2024-03-02'|'2024-03-03'",
    "clerk": "'ann'|'bob'|'cy'|NULL",
    "n": "1|5|20|70|NULL",
    "row": "({id}, {day}, {site}, {clerk}, {n})",
    "test": "site = {site}|site <> {site}|clerk = current_user|n < 50|true|day >= {day}"
    "|site = current_setting('shop.site')::int|n IS NULL OR site = {site}"
    "|site IN (SELECT site FROM members WHERE who = current_user)"
    "|EXISTS (SELECT FROM members m WHERE m.site = sales.site)",
    "clauses": "USING ({test})|USING ({test})|USING ({test}) WITH CHECK ({test})",
    "policy": "TO {to} {clauses}|TO {to} {clauses}|FOR SELECT TO {to} USING ({test})"
    "|FOR INSERT TO {to} WITH CHECK ({test})|FOR UPDATE TO {to} {clauses}"
    "|FOR DELETE TO {to} USING ({test})",
    "definition": "{redefine}|{redefine}|{redefine}|{redefine}|SET shop.site = {site}"
    "|ALTER TABLE sales FORCE ROW LEVEL SECURITY|ALTER TABLE sales NO FORCE ROW LEVEL SECURITY"
    "|GRANT staff TO cy|REVOKE staff FROM cy|UPDATE members SET site = {site} WHERE who = {clerk}"
    "|INSERT INTO sales VALUES {row}, {row}, {row}, {row}, {row} ON CONFLICT DO NOTHING",
    "redefine": "DROP POLICY IF EXISTS @ ON sales; CREATE POLICY @ ON sales AS {kind} {policy}",
    "source": "sales|sales|by_owner|by_reader",
    "query": "SELECT count(*), sum(n) FROM {source}|SELECT * FROM {source}"
    "|SELECT day, count(DISTINCT clerk) FROM {source} WHERE day >= {day} GROUP BY 1"
    "|SELECT who, max(n) FROM members LEFT JOIN {source} USING (site) GROUP BY 1"
    "|SELECT id FROM {source} ORDER BY n, id LIMIT 3"
    "|SELECT who FROM members WHERE site IN (SELECT site FROM {source})",
    "where": "|WHERE id = {id}|WHERE site = {site}|WHERE n < 10",
    "set": "n = {n}|n = n + 1|site = {site}|clerk = {clerk}|day = {day}",
    "returning": "||RETURNING id, n",
    "conflict": "||ON CONFLICT DO NOTHING|ON CONFLICT (id) DO NOTHING"
    "|ON CONFLICT (id) DO UPDATE SET site = excluded.site",
    "change": "INSERT INTO sales VALUES {row} {conflict} {returning}"
    "|INSERT INTO sales VALUES {row} {conflict} {returning}"
    "|UPDATE sales SET {set} {where} {returning}|UPDATE sales SET {set} {where} {returning}"
    "|DELETE FROM sales WHERE id = {id} {returning}|DELETE FROM sales {where}"
    "|MERGE INTO sales USING (VALUES ({id})) s (k) ON id = k WHEN MATCHED THEN {matched}"
    " WHEN NOT MATCHED THEN INSERT VALUES (k, {day}, {site}, {clerk}, {n})",
    "matched": "DELETE|UPDATE SET {set}",
    "use": "{query}|{query}|{change}",
}


def expand(rule, rng):
    text = re.sub(
        r"{(\w+)}", lambda hole: expand(hole[1], rng), rng.choice(GRAMMAR[rule].split("|"))
    )
    return text.replace("@", expand("name", rng)) if "@" in text else text


def steps(rng, count):
    for _ in range(count):
        if rng.random() < 0.3:
            yield "RESET ROLE"
            yield expand("definition", rng)
        else:
            yield f"SET ROLE {expand('role', rng)}"
            yield expand("use", rng)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skein", default=os.environ.get("SKEIN", "target/debug/skein"))
    parser.add_argument("--postgres", type=Path, default=Path("/usr/lib/postgresql/15/bin"))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=2000)
    args = parser.parse_args()
    outcomes = Counter()
    with (
        tempfile.TemporaryDirectory() as folder,
        postgres(args.postgres, Path(folder)) as theirs,
        skein(args.skein, Path(folder)) as ours,
    ):
        theirs.execute(SETUP.format(layout=""))
        ours.execute(SETUP.format(layout="PARTITION BY RANGE (day)"))
        for sql in steps(random.Random(args.seed), args.count):
            expected, found = ask(theirs, sql), ask(ours, sql)
            outcome = verdict(sql, expected, found)
            if not outcome.startswith("same") or expected.changed != found.changed:
                policies = ask(theirs, "SELECT current_user, * FROM pg_policies").rows
                sys.exit(f"{sql}\n  postgres: {expected}\n  skein:    {found}\n  under {policies}")
            outcomes[expected.state or ("rows" if expected.changed else "no rows")] += 1
    print(dict(outcomes))
    return min(outcomes["rows"], outcomes["42501"]) < args.count // 50


if __name__ == "__main__":
    sys.exit(main())
