#!/usr/bin/env python3
"""The experiments on generated hits and metrics. Each prints its figures as Markdown.

    bench/run [PART...] [--size 0.01] [--work DIR] [--chart FILE]

race     twelve queries against DuckDB and ClickHouse: the default
first    the first query of a new process, against DuckDB
live     a dashboard refreshed while hits arrive
page     the web report in a browser: its first load against a refresh; needs chromium
clients  1, 2 and 8 clients at once; needs pgbench
export   a million rows to psql; needs psql and PostgreSQL 15
series   a metric query against the length of its range
scale    ten times the data under a memory limit
cluster  a front end with up to 32 workers; needs Linux
catalog  start-up and planning with a million segments; needs Linux
all      all of these
"""

import argparse
import functools
import os
from collections.abc import Callable
from pathlib import Path

from harness import POSTGRES, argument_parser, require
from speed_parts import catalog, clients, cluster, export, first, live, page, race, scale, series
from workload.dataset import Dataset

PARTS: dict[str, Callable[[Dataset], None]] = {
    "race": race.report,
    "first": first.report,
    "live": live.report,
    "page": page.report,
    "clients": clients.report,
    "export": export.report,
    "series": series.report,
    "scale": scale.report,
    "cluster": cluster.report,
    "catalog": catalog.report,
}
PROGRAMS = {"page": ["chromium"], "clients": ["pgbench"], "export": ["psql", f"{POSTGRES}/initdb"]}
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
SMALLEST_SIZE = 0.001


def parse_arguments() -> argparse.Namespace:
    parser = argument_parser(__doc__)
    parser.prog = "bench/run"
    parser.add_argument("parts", nargs="*", default=["race"], metavar="PART")
    parser.add_argument(
        "--size", type=float, default=1, help="the data's size as a fraction of the published one"
    )
    parser.add_argument(
        "--work",
        type=Path,
        default=CACHE / "skein-bench" / "data",
        metavar="DIR",
        help="keeps the data for later runs (%(default)s)",
    )
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the race in this PNG file")
    args = parser.parse_intermixed_args()
    if unknown := sorted(set(args.parts) - {*PARTS, "all"}):
        parser.error(f"there is no part {unknown[0]}: choose from {', '.join(PARTS)} and all")
    args.parts = [name for name in PARTS if name in args.parts or "all" in args.parts]
    if not SMALLEST_SIZE <= args.size <= 1:
        parser.error(f"--size must be from {SMALLEST_SIZE} to 1")
    if args.chart and "race" not in args.parts:
        parser.error("--chart needs the part race")
    return args


def main() -> None:
    args = parse_arguments()
    for name in args.parts:
        require(*PROGRAMS.get(name, []))
    data = Dataset(args.skein, args.work.resolve() / f"size-{args.size:g}", args.size)
    parts = PARTS | {"race": functools.partial(race.report, chart=args.chart)}
    if args.size < 1:
        print(f"At {args.size:g} of the full size, figures do not compare with the published ones.")
    for name in args.parts:
        print(f"\n## {name}\n", flush=True)
        parts[name](data)


if __name__ == "__main__":
    main()
