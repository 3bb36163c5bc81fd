"""A dashboard of the eight named queries, refreshed while a second's hits arrive every second.

skein's copy of the week is cut off late on its last day, and the hits that follow are sent again,
so visits go on and an hour ends. The peers keep no results and take many seconds to refresh, so
they are timed at the end alone, on tables that hold the last hour of the week as well.
"""

import datetime as dt
import functools
import shutil
import statistics
import tempfile
import time

import psycopg
from harness import milliseconds, query_ms, serve
from tables import table
from workload.answers import check
from workload.dataset import INPUT_COLUMNS, WEEK, Dataset
from workload.generate import FIRST_DAY
from workload.queries import NAMED_QUERIES

SECONDS = 90
START = FIRST_DAY + WEEK - dt.timedelta(hours=1, seconds=SECONDS / 2)
END = START + dt.timedelta(seconds=SECONDS)
RANGES = {"Last 24 hours": dt.timedelta(days=1), "Last 7 days": WEEK}


def report(data: Dataset) -> None:
    with tempfile.TemporaryDirectory() as store:
        shutil.copytree(data.week_store, store, dirs_exist_ok=True)
        with serve(data.skein, store) as server, server.connect() as connection:
            connection.execute(f"DELETE FROM hits WHERE ts >= '{START}'".encode())
            ours = ingest_and_refresh(data, connection)
            answers = {
                (query, span): connection.execute(query.for_skein(END - span, END)).fetchall()
                for query in NAMED_QUERIES
                for span in RANGES.values()
            }

    rows = []
    for label, span in RANGES.items():
        theirs = 0.0
        for query in NAMED_QUERIES:
            sql = query.for_peers(END - span, END)
            check(query.name, answers[query, span], data.peers.duckdb(sql))
            asks = [functools.partial(peer, sql) for peer in data.peers.by_name.values()]
            theirs += min(milliseconds(ask) for ask in asks * 2)
        mean = statistics.mean(ours[label])
        rows.append([label, theirs, mean, max(ours[label]), theirs / mean])
    table(["Refresh, ms", "Faster peer", "skein, mean", "skein, worst", "Speed-up"], rows)


def ingest_and_refresh(data: Dataset, connection: psycopg.Connection) -> dict[str, list[float]]:
    """The time of each refresh but the first, which fills the cache."""
    columns = f"ts, visit_num, {INPUT_COLUMNS}"
    hits = data.peers.duckdb(f"SELECT {columns} FROM hits WHERE ts BETWEEN '{START}' AND '{END}'")
    times: dict[str, list[float]] = {label: [] for label in RANGES}
    for second in range(SECONDS):
        began, now = time.monotonic(), START + dt.timedelta(seconds=second)
        with connection.cursor().copy(f"COPY hits ({columns}) FROM STDIN") as copy:
            for hit in (hit for hit in hits if hit[0] == now):
                copy.write_row(hit)
        now += dt.timedelta(seconds=1)
        for label, span in RANGES.items():
            panels = (query.for_skein(now - span, now) for query in NAMED_QUERIES)
            times[label].append(sum(query_ms(connection, sql) for sql in panels))
        time.sleep(max(0, began + 1 - time.monotonic()))
    return {label: each[1:] for label, each in times.items()}
