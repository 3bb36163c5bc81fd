"""The eight named queries over 60 days, on a front end with no worker and with one, two and three.
Then the cheapest of them on ever more workers, which shows the fixed cost of a shuffle.

All processes share this machine's cores, so the figures are what distribution costs and how it
divides the work. They cannot show what more machines would gain. Linux only.
"""

import datetime as dt
import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import psycopg
from harness import Rows, cluster, counted, processor_ms, query_ms, run
from tables import table
from workload.dataset import Dataset
from workload.generate import FIRST_DAY
from workload.queries import NAMED_QUERIES, Query

DAYS, HITS_PER_DAY = 60, 500_000
FLAGS = "--memory-limit", "5GB", "--log", "warn"
ROUNDS = 5
MANY_WORKERS, MANY_FLAGS = (4, 8, 16, 32), ("--memory-limit", "600MB", "--log", "warn")


class Cost(NamedTuple):
    ms: float
    # Of the front end, and then of each worker.
    processor_ms: list[float]
    kb_sent: float
    kb_received: float


def report(data: Dataset) -> None:
    store = data.folder / "months"
    source = data.generated(data.folder / "months-input", DAYS, HITS_PER_DAY, metric_days=0)
    run(data.skein, "load", "--data", store, "hits", source / "hits")

    scans: dict[int, dict[str, Cost]] = {}
    slides: dict[int, dict[str, Cost]] = {}
    answers = []
    for count in range(4):
        with cluster(data.skein, store, count, *FLAGS) as (connection, pids):
            for mode, costs in ("off", scans), ("on", slides):
                connection.execute(f"SET skein.result_cache = {mode}".encode())
                costs[count] = {
                    query.name: measure(connection, pids, query) for query in NAMED_QUERIES
                }
            answers.append({query.name: answer(connection, query) for query in NAMED_QUERIES})
    if any(other != answers[0] for other in answers):
        raise SystemExit("the answers depend on the number of workers")

    header = "ms", "Front end, CPU ms", "Each worker, CPU ms", "Sent, kB", "Received, kB"
    for label, costs in ("Scan", scans), ("Slide", slides):
        rows = ([f"{count} workers", *total(each.values())] for count, each in costs.items())
        table([f"{label}, eight queries", *header], rows)
        print()
        rows = ([name, *total([cost])] for name, cost in costs[3].items())
        table([f"{label}, 3 workers", *header], rows)
        print()
    columns = ["Slide of pageviews, workers", "ms", "Front end, CPU ms", "All workers"]
    table(columns, many(data, store, answers[0]))


def many(data: Dataset, store: Path, expected: dict[str, Rows]) -> Iterator[list[object]]:
    [query] = (query for query in NAMED_QUERIES if query.name == "pageviews")
    for count in MANY_WORKERS:
        with cluster(data.skein, store, count, *MANY_FLAGS) as (connection, pids):
            cost = measure(connection, pids, query)
            if answer(connection, query) != expected[query.name]:
                raise SystemExit(f"{count} workers give another answer")
        yield [count, cost.ms, cost.processor_ms[0], sum(cost.processor_ms[1:])]


def moved(query: Query, step: int) -> str:
    since = FIRST_DAY + dt.timedelta(hours=9, minutes=30 + 21 * step)
    return query.for_skein(since, since + dt.timedelta(days=DAYS - 1, hours=5))


def answer(connection: psycopg.Connection, query: Query) -> Rows:
    return connection.execute(moved(query, 0).encode()).fetchall()


def measure(connection: psycopg.Connection, pids: list[int], query: Query) -> Cost:
    """The mean over ranges that each lie 21 minutes after the last. The first two warm up."""
    ranges = [moved(query, step) for step in range(ROUNDS + 3)]
    for statement in ranges[:2]:
        query_ms(connection, statement)
    before = [processor_ms(pid) for pid in pids]
    ms = statistics.mean(query_ms(connection, statement) for statement in ranges[2:-1])
    used = [(processor_ms(pid) - then) / ROUNDS for pid, then in zip(pids, before, strict=True)]
    sent, received = counted(connection, ranges[-1], "bytes_sent", "bytes_received")
    return Cost(ms, used, sent / 1000, received / 1000)


def total(costs: Iterable[Cost]) -> list[object]:
    ms, processor, sent, received = zip(*costs, strict=True)
    front, *workers = map(sum, zip(*processor, strict=True))
    each = ", ".join(f"{worker:,.0f}" for worker in workers)
    return [sum(ms), front, each, sum(sent), sum(received)]
