#!/usr/bin/env python3
"""One day of 20 million events on three workers: how the work divides, and a join that needs them.

    bench/run large_day.py [--events 2000000]

first     the first run of each of the twenty queries, one after the other on new processes
scan      with `skein.result_cache = off`
slide     both ends of the range 21 minutes later
shuffled  a scan with `skein.distribute = always`, where a worker reads only its own segments

All processes share this machine's cores, so the figures are what distribution costs and how it
divides the work. They cannot show what more machines would gain. Linux only.
"""

import datetime as dt
import functools
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psycopg
from harness import Rows, argument_parser, cluster, counted, processor_ms
from speed import CACHE
from speed_parts.race import fetch, timed
from tables import table
from workload.answers import check
from workload.own_tables import Workload

EVENTS_AT_SIZE_1 = 14_000_000
FLAGS = "--log", "warn", "--memory-limit"
# Each mode's settings, and which of the ranges it asks for.
MODES = {
    "first": ("RESET ALL", 0),
    "slide": ("RESET ALL", 1),
    "scan": ("SET skein.result_cache = off", 0),
    "shuffled": ("SET skein.result_cache = off; SET skein.distribute = always", 0),
}
JOIN = """SELECT count(*), sum(a.wait_ms - b.app)
          FROM events a JOIN events b ON a.visit = b.visit AND a.ts = b.ts"""
# A process's memory limit. The join's table takes about 80 bytes a row, and may have 60% of it.
MIN_MEMORY, JOIN_MEMORY_PER_EVENT = 200_000_000, 70


def dashboard(
    connection: psycopg.Connection,
    pids: list[int],
    statements: list[list[str]],
    answers: dict[str, Rows],
) -> Iterator[list[object]]:
    """A row of figures for each mode."""
    for mode, (settings, step) in MODES.items():
        if mode == "shuffled" and len(pids) == 1:
            continue
        connection.execute(settings.encode())
        asked, before = [own[step] for own in statements], list(map(processor_ms, pids))
        times, found = timed(functools.partial(fetch, connection), asked, warm_up=False)
        front, *workers = (processor_ms(pid) - then for pid, then in zip(pids, before, strict=True))
        for sql, rows in zip(asked, found, strict=True):
            check(f"{sql}, in mode {mode}", rows, answers[sql])
        row: list[object] = [mode, len(workers), sum(times), front]
        if workers:
            row.append("; ".join(f"{worker:,.0f}" for worker in workers))
            row.append(max(workers) / statistics.mean(workers))
            row.append(f"{front / (front + sum(workers)):.1%}")
        yield row


def join(connection: psycopg.Connection, workers: int, answer: Rows) -> list[object]:
    [ms], [rows] = timed(functools.partial(fetch, connection), [JOIN], warm_up=False)
    check(JOIN, rows, answer)
    sizes = counted(connection, JOIN, "bytes_shuffled", "spilled_bytes")
    return [workers, ms, *(size / 1e6 for size in sizes)]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--events", type=int, default=20_000_000)
    parser.add_argument("--work", type=Path, default=CACHE / "skein-bench" / "data", metavar="DIR")
    args = parser.parse_args()

    size = round(args.events / EVENTS_AT_SIZE_1, 4)
    workload = Workload("events", args.work, size, "4GB", days=1)
    midnight = workload.span()[0].replace(hour=0, minute=0)
    since = midnight + dt.timedelta(minutes=10)
    starts = [since, since + dt.timedelta(minutes=21)]
    ranges = [(start, start + dt.timedelta(hours=23)) for start in starts]
    statements = [workload.statements(name, "skein", ranges) for name in workload.queries]
    with workload.open("duckdb") as ask:
        answers = {sql: ask(sql) for own in [*statements, [JOIN]] for sql in own}

    figures, joins = [], []
    with tempfile.TemporaryDirectory() as folder:
        workload.load(args.skein, Path(folder), None)
        for workers in 0, 3:
            with cluster(args.skein, Path(folder), workers, *FLAGS, "5GB") as (connection, pids):
                figures += list(dashboard(connection, pids, statements, answers))
        limit = str(MIN_MEMORY + args.events * JOIN_MEMORY_PER_EVENT)
        for workers in 1, 3:
            with cluster(args.skein, Path(folder), workers, *FLAGS, limit) as (connection, _):
                joins.append(join(connection, workers, answers[JOIN]))

    header = ["Mode", "Workers", "ms", "Front end, CPU ms", "Each worker, CPU ms"]
    table([*header, "Busiest to mean", "Front end's share"], figures)
    print(f"\nThe join, with {int(limit) / 1e6:,.0f} MB for each process:\n")
    table(["Workers", "ms", "Shuffled, MB", "Spilled, MB"], joins)
    print("\nEvery answer equals DuckDB's.")


if __name__ == "__main__":
    main()
