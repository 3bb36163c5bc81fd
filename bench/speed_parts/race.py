"""Twelve queries on skein, DuckDB and ClickHouse. Every answer of skein's must equal DuckDB's.

skein is loaded afresh and timed through the wire. Each figure follows one run that warms up:

scan    with `skein.result_cache = off`, so that no stored result may answer; median of 3
repeat  the same query again; median of 3
slide   both ends of the range about 20 minutes later each time; mean of 12
"""

import datetime as dt
import functools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import psycopg
from harness import Rows, serve, stored_bytes
from tables import cell, table
from workload.answers import check
from workload.dataset import Dataset
from workload.peers import Peers
from workload.queries import QUERIES, Query

from .chart import draw

RUNS, SLIDES = 3, 12
SLIDE_STEP = {"hits": dt.timedelta(seconds=1261), "metrics": dt.timedelta(seconds=1200)}
# Each mode's heading in the README.
MODES = {"scan": "With no stored results", "slide": "As the range slides", "repeat": "Repeated"}

Answer = TypeVar("Answer")


def report(data: Dataset, chart: Path | None = None) -> None:
    peers = data.peers
    with tempfile.TemporaryDirectory() as store:
        load_seconds = {name: data.load(store, name) for name in ("hits", "metrics")}
        size = stored_bytes(Path(store))
        with serve(data.skein, store) as server, server.connect() as connection:
            times = {query.name: measure(query, peers, connection) for query in QUERIES}
            peak = server.memory_gb("VmHWM") if sys.platform == "linux" else None

    columns = [*peers.by_name, *MODES]
    rows = ([name, *(ms[column] for column in columns)] for name, ms in times.items())
    table(["Query, ms", *columns], rows)
    print()
    report_loads(peers, load_seconds, size)
    if peak:
        print(f"\nskein's peak of resident memory: {peak:.2f} GB")

    fastest_peer = {name: min(ms[peer] for peer in peers.by_name) for name, ms in times.items()}
    speedups = {
        mode: {name: fastest_peer[name] / ms[mode] for name, ms in times.items()} for mode in MODES
    }
    print("\nEvery answer of skein's equals DuckDB's.\n")
    report_speedups(speedups)
    if chart:
        draw(speedups, chart)


def measure(query: Query, peers: Peers, connection: psycopg.Connection) -> dict[str, float]:
    """The query's milliseconds on each peer, and on skein in each mode."""
    print(f"timing {query.name}", file=sys.stderr)
    [(first, last)] = peers.duckdb(f"SELECT min(ts), max(ts) FROM {query.table}")
    since = first.replace(hour=9, minute=30, second=0)
    until = last.replace(hour=15, minute=10, second=0)
    step = SLIDE_STEP[query.table]
    fixed = [(since, until)] * (1 + RUNS)
    sliding = [(since + k * step, until + k * step) for k in range(1 + SLIDES)]

    figures = {}
    for peer, ask in peers.by_name.items():
        times, _ = timed(ask, [query.for_peers(*bounds) for bounds in fixed])
        figures[peer] = statistics.median(times)
    for mode, ranges in ("scan", fixed), ("repeat", fixed), ("slide", sliding):
        connection.execute(f"SET skein.result_cache = {'off' if mode == 'scan' else 'on'}".encode())
        statements = [query.for_skein(*bounds) for bounds in ranges]
        times, answers = timed(functools.partial(fetch, connection), statements)
        figures[mode] = statistics.mean(times) if mode == "slide" else statistics.median(times)
        expected = {bounds: peers.duckdb(query.for_peers(*bounds)) for bounds in set(ranges)}
        for bounds, answer in zip(ranges, answers, strict=True):
            check(f"{query.name} from {bounds[0]}, in mode {mode}", answer, expected[bounds])
    return figures


def fetch(connection: psycopg.Connection, sql: str) -> Rows:
    """With the driver's defaults, so a statement is prepared after it has run five times."""
    return connection.execute(sql).fetchall()


def timed(
    ask: Callable[[str], Answer], statements: list[str], warm_up: bool = True
) -> tuple[list[float], list[Answer]]:
    """The milliseconds of each statement, but for a first that warms up, and every answer."""
    times, answers = [], []
    for sql in statements:
        began = time.perf_counter()
        answers.append(ask(sql))
        times.append((time.perf_counter() - began) * 1000)
    return times[int(warm_up) :], answers


def report_loads(peers: Peers, load_seconds: dict[str, float], size: int) -> None:
    rows = [
        [f"Load of the {name}", f"{ours:.1f} s", f"DuckDB {peers.duckdb_load_seconds[name]:.1f} s"]
        for name, ours in load_seconds.items()
    ]
    theirs = peers.clickhouse_stored_bytes()
    rows.append(["Stored bytes", f"{size / 1e6:.0f} MB", f"ClickHouse {theirs / 1e6:.0f} MB"])
    table(["", "skein", "Peer"], rows)


def report_speedups(speedups: dict[str, dict[str, float]]) -> None:
    rows = []
    for mode, by_query in speedups.items():
        mean, least = statistics.geometric_mean(by_query.values()), min(by_query.values())
        rows.append([f"{MODES[mode]} ({mode})", f"{cell(mean)}×", f"{cell(least)}×"])
    table(["Speed-up over the faster peer", "Geometric mean", "Least"], rows)
