#!/usr/bin/env python3
"""What a row-level security policy costs a sliding dashboard.

    bench/run policies.py

The queries of own_tables.py's `events` run for one app: as a role whose policy picks it, and as the
owner with that condition written out. Each runs on a new server, and both must give the same rows.
"""

import functools
import statistics
import tempfile
from pathlib import Path

from harness import Rows, argument_parser, serve
from own_tables import SLIDES, STEP
from speed import CACHE
from speed_parts.race import fetch, timed
from tables import cell, table
from workload.answers import check
from workload.own_tables import Workload

POLICY = b"""
CREATE ROLE customer;
GRANT SELECT ON ALL TABLES IN SCHEMA public TO customer;
ALTER TABLE events ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_app ON events USING (app = current_setting('shop.app')::int)
"""


def slide(skein: str, store: Path, role: str, statements: list[str]) -> tuple[float, Rows]:
    """The mean milliseconds of all but the first statement, and the last answer."""
    with serve(skein, store, "--log", "error") as server, server.connect() as connection:
        connection.execute(f"SET ROLE {role}; SET shop.app = 9".encode())
        times, answers = timed(functools.partial(fetch, connection), statements)
    return statistics.mean(times), answers[-1]


def main() -> None:
    args = argument_parser(__doc__).parse_args()
    workload = Workload("events", CACHE / "skein-bench" / "data", 1, None)
    since, until = workload.span()
    ranges = [(since + k * STEP, until + k * STEP) for k in range(1 + SLIDES)]
    rows, ratios = [], []
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder)
        workload.load(args.skein, store, None)
        with serve(args.skein, store, "--log", "error") as server, server.connect() as connection:
            connection.execute(POLICY)
        for name in workload.queries:
            plain = workload.statements(name, "skein", ranges)
            written = [sql.replace("ts >= '", "app = 9 AND ts >= '") for sql in plain]
            with_policy, found = slide(args.skein, store, "customer", plain)
            without, expected = slide(args.skein, store, "skein", written)
            check(name, found, expected)
            ratios.append(with_policy / without)
            rows.append([name, cell(without), cell(with_policy), f"{cell(ratios[-1])}×"])
    table(["Query, ms", "Written out", "Policy", "Ratio"], rows)
    print(f"\nGeometric mean: {cell(statistics.geometric_mean(ratios))}×")


if __name__ == "__main__":
    main()
