#!/usr/bin/env python3
"""Runs the cases of areas "wrong" and "missing" in postgres-gaps.jsonl, whose answers were recorded from PostgreSQL.

A case passes if skein gives that answer or says that it lacks the feature, which few may.
Rows may come in another order, since PostgreSQL fails to sort by a constant in grouping sets.
"""

import json
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from compare import ask, skein

sys.path.append(str(Path(__file__).parents[1]))
from case_data import DATA, require

MAX_REFUSALS = {"wrong": 5, "missing": 4}


def outcome(connection, case, type_names):
    connection.execute("RESET ALL")
    for sql in case.get("setup", []):
        connection.execute(sql)
    found = ask(connection, case["sql"])
    answer = {
        "columns": [name for name, _ in found.columns],
        "types": [type_names[oid] for _, oid in found.columns],
        "rows": sorted(map(list, found.rows), key=str),
    }
    answer = {"sqlstate": found.state} if found.state else answer
    case.get("rows", []).sort(key=str)
    if all(case.get(key) == value for key, value in answer.items()):
        return "same"
    print(f"{case['name']}: {found}")
    return "refused" if found.state == "0A000" else "different"


def main():
    require("postgres-gaps.jsonl")
    cases = map(json.loads, (DATA / "postgres-gaps.jsonl").read_text().splitlines())
    with (
        tempfile.TemporaryDirectory() as folder,
        skein(os.environ["SKEIN"], Path(folder)) as connection,
    ):
        types = ask(connection, "SELECT oid, typname FROM pg_type").rows
        type_names = {int(oid): name for oid, name in types}
        outcomes = {area: Counter() for area in MAX_REFUSALS}
        for case in (case for case in cases if case["area"] in outcomes):
            outcomes[case["area"]][outcome(connection, case, type_names)] += 1
    print({area: dict(counts) for area, counts in outcomes.items()})
    return any(
        not counts or counts["different"] or counts["refused"] > MAX_REFUSALS[area]
        for area, counts in outcomes.items()
    )


if __name__ == "__main__":
    sys.exit(main())
