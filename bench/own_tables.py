#!/usr/bin/env python3
"""Dashboard queries on tables that a user defined and nobody tuned, against DuckDB and ClickHouse.

    bench/run own_tables.py [events|shop|DIR] [--live] [--size 10 --memory-limit 4GB]

first  the first query of a new process, with the files in the page cache
scan   with `skein.result_cache = off`, after one run that warms up; median of 3
slide  both ends of the range 21 minutes later each time, after `first`; mean of 8
live   like slide, on one server for all queries, with each step's rows committed just before it

Every answer of skein's that is compared must equal DuckDB's: all in `scan`, and the first and last
of the others. Under a memory limit, DuckDB is the only peer and each figure is one run.
"""

import argparse
import contextlib
import datetime as dt
import functools
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import Rows, argument_parser, milliseconds, serve, stored_bytes
from speed import CACHE
from speed_parts.race import fetch, timed
from tables import cell, table
from workload.answers import check
from workload.own_tables import Workload

SLIDES, STEP = 8, dt.timedelta(seconds=1261)
Figures = dict[str, float]


class Race:
    def __init__(self, args: argparse.Namespace) -> None:
        self.skein: str = args.skein
        self.flags = ["--log", "error"]
        self.runs = 1 if args.memory_limit else 3
        self.workload = Workload(args.workload, args.work, args.size, args.memory_limit)
        if args.memory_limit:
            self.flags += ["--memory-limit", args.memory_limit]
        since, until = self.workload.span()
        self.ranges = [(since + k * STEP, until + k * STEP) for k in range(1 + SLIDES)]
        self.answers: dict[str, Rows] = {}

    def statements(self, name: str, peer: str = "skein") -> list[str]:
        return self.workload.statements(name, peer, self.ranges)

    def peers(self, name: str) -> Figures:
        """The faster peer's milliseconds, newly opened and warm."""
        firsts, warm = [], []
        for peer in self.workload.peers:
            statements = self.statements(name, peer)
            with self.workload.open(peer) as ask:
                ask("SELECT 1")
                firsts.append(milliseconds(functools.partial(ask, statements[0])))
                if peer == "duckdb":
                    self.answers[statements[-1]] = ask(statements[-1])
                times, answers = timed(ask, statements[:1] * self.runs, warm_up=False)
                warm.append(statistics.median(times))
                if peer == "duckdb":
                    self.answers[statements[0]] = answers[0]
        return {"peer, first": min(firsts), "peer": min(warm)}

    def check(self, mode: str, statements: list[str], answers: list[Rows]) -> None:
        for sql, answer in zip(statements, answers, strict=True):
            if sql in self.answers:
                check(f"{sql}, in mode {mode}", answer, self.answers[sql])

    def skein_alone(self, name: str, store: Path) -> Figures:
        statements = self.statements(name)
        with serve(self.skein, store, *self.flags) as server, server.connect() as connection:
            ask = functools.partial(fetch, connection)
            ask("SELECT 1")
            (first, *slides), answers = timed(ask, statements, warm_up=False)
            self.check("slide", statements, answers)
            connection.execute(b"SET skein.result_cache = off")
            repeated = statements[:1] * (1 + self.runs)
            scans, answers = timed(ask, repeated)
            self.check("scan", repeated, answers)
        return {"first": first, "scan": statistics.median(scans), "slide": statistics.mean(slides)}

    def live(self) -> Figures:
        """Each query's mean milliseconds."""
        times: dict[str, list[float]] = {name: [] for name in self.workload.queries}
        with (
            self.store(until=self.ranges[0][1]) as (store, _),
            serve(self.skein, store, *self.flags) as server,
            server.connect() as connection,
        ):
            for step, (_, until) in enumerate(self.ranges):
                if step > 0:
                    self.workload.append(connection, until - STEP, until)
                for name, own in times.items():
                    statement = [self.statements(name)[step]]
                    took, answer = timed(functools.partial(fetch, connection), statement, False)
                    self.check("live", statement, answer)
                    own += took
        return {name: statistics.mean(own[1:]) for name, own in times.items()}

    @contextlib.contextmanager
    def store(self, until: dt.datetime | None = None) -> Iterator[tuple[Path, float]]:
        """A new store of the rows before `until`, and the seconds that loading it took."""
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder), self.workload.load(self.skein, Path(folder), until)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("workload", nargs="?", default="events", help="a name or a folder")
    parser.add_argument("--live", action="store_true", help="measure the mode live too")
    parser.add_argument("--size", type=float, default=1, help="a factor on the rows of each day")
    parser.add_argument("--memory-limit", metavar="SIZE", help="for skein and for DuckDB")
    parser.add_argument("--work", type=Path, default=CACHE / "skein-bench" / "data", metavar="DIR")
    args = parser.parse_args()

    race, figures = Race(args), {}
    with race.store() as (store, load_seconds):
        size = stored_bytes(store)
        for name in race.workload.queries:
            print(f"timing {name}", file=sys.stderr)
            figures[name] = race.peers(name) | race.skein_alone(name, store)
    if args.live:
        for name, mean in race.live().items():
            figures[name]["live"] = mean

    columns = list(next(iter(figures.values())))
    table(["Query, ms", *columns], ([name, *own.values()] for name, own in figures.items()))
    print("\nEvery answer that was compared equals DuckDB's.\n")
    rows = []
    for mode in columns[2:]:
        peer = "peer, first" if mode == "first" else "peer"
        speedups = [own[peer] / own[mode] for own in figures.values()]
        mean, least = statistics.geometric_mean(speedups), min(speedups)
        rows.append([mode, f"{cell(mean)}×", f"{cell(least)}×"])
    table(["Speed-up over the faster peer", "Geometric mean", "Least"], rows)
    built = race.workload.built
    print(f"\nLoad: {load_seconds:.1f} s, DuckDB {built['duckdb_seconds']:.1f} s")
    theirs = f", ClickHouse {mb / 1e6:.0f} MB" if (mb := built.get("clickhouse_bytes")) else ""
    print(f"Stored: {size / 1e6:.0f} MB{theirs}")


if __name__ == "__main__":
    main()
