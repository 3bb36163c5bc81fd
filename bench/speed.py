#!/usr/bin/env python3
"""The race of docs/performance.md with its chart, and five more experiments, as Markdown.

    bench/speed.py YARDSTICK WORK [--skein target/release/skein] [--only race,live,...]

YARDSTICK is the folder of generate.py, race.py and queries.sql. WORK keeps the generated data and
the tables made from it, about 25 GB, so that only the first run has to build them.
Needs psql, pgbench and PostgreSQL 15, and:
pip install duckdb chdb pyarrow numpy matplotlib 'psycopg[binary]'
"""

import argparse
from pathlib import Path

from speed_parts import clients, cluster, export, live, race, scale
from speed_parts.field import Field

PARTS = {
    "race": race.report,
    "live": live.report,
    "clients": clients.report,
    "export": export.report,
    "scale": scale.report,
    "cluster": cluster.report,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("yardstick", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--skein", default="target/release/skein")
    parser.add_argument("--only", default=",".join(PARTS))
    args = parser.parse_args()
    field = Field(args.yardstick.resolve(), args.work.resolve(), args.skein)
    # In this order, since the race needs the peers' files to itself.
    for name in sorted(args.only.split(","), key=list(PARTS).index):
        print(f"\n## {name}\n", flush=True)
        PARTS[name](field)


if __name__ == "__main__":
    main()
