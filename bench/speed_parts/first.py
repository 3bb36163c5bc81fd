"""Each query on hits as the first of a new server and of a newly opened DuckDB. One run each."""

import datetime as dt
import functools
import statistics

from harness import milliseconds, serve
from tables import cell, table
from workload.dataset import WEEK, Dataset
from workload.generate import FIRST_DAY
from workload.queries import HITS_QUERIES

from .race import fetch

RANGE = FIRST_DAY + dt.timedelta(hours=9.5), FIRST_DAY + WEEK - dt.timedelta(hours=8, minutes=50)


def report(data: Dataset) -> None:
    figures = {}
    for query in HITS_QUERIES:
        data.peers.reopen_duckdb()
        theirs = milliseconds(functools.partial(data.peers.duckdb, query.for_peers(*RANGE)))
        with serve(data.skein, data.week_store) as server, server.connect() as connection:
            fetch(connection, "SELECT 1")
            sql = query.for_skein(*RANGE)
            figures[query.name] = theirs, milliseconds(functools.partial(fetch, connection, sql))
    table(["Query, ms", "DuckDB", "skein"], ([name, *own] for name, own in figures.items()))
    speedup = statistics.geometric_mean(theirs / ours for theirs, ours in figures.values())
    print(f"\nSpeed-up, as a geometric mean: {cell(speedup)}×")
