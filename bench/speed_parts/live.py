"""A dashboard of the eight named queries, refreshed while a second's hits arrive every second.

The clock starts where the week ends, and the new hits are the first day's under new visit numbers.
The peers keep no results and take many seconds to refresh, so they are timed at the end alone.
"""

import datetime as dt
import functools
import shutil
import statistics
import tempfile
import time

import psycopg
from harness import milliseconds, query_ms, serve

from .field import FIRST_DAY, GIVEN, WEEK, Field, table

NOW = FIRST_DAY + WEEK
SECONDS = 90
RANGES = {"Last 24 hours": dt.timedelta(days=1), "Last 7 days": WEEK}
ARRIVALS = f"""
SELECT * REPLACE (day + 7 AS day, ts + INTERVAL 7 DAY AS ts, visit_num + 1000 AS visit_num)
FROM hits WHERE ts < '{FIRST_DAY + dt.timedelta(seconds=SECONDS)}'"""


def report(field: Field) -> None:
    end = NOW + dt.timedelta(seconds=SECONDS)
    with tempfile.TemporaryDirectory() as store:
        shutil.copytree(field.week, store, dirs_exist_ok=True)
        with serve(field.skein, store) as server, server.connect() as connection:
            ours = follow(field, connection)
            answers = {
                (name, span): connection.execute(field.race.bind(sql, end - span, end)).fetchall()
                for name, (_, sql) in field.named.items()
                for span in RANGES.values()
            }

    duckdb, clickhouse = field.peers["duckdb"], field.peers["clickhouse"]
    arrivals = field.work / "arrivals.parquet"
    duckdb(f"COPY ({ARRIVALS}) TO '{arrivals}'; BEGIN; INSERT INTO hits FROM '{arrivals}'")
    clickhouse(f"INSERT INTO hits SELECT * FROM file('{arrivals}')")
    rows = []
    try:
        for label, span in RANGES.items():
            theirs = 0.0
            for name, (template, _) in field.named.items():
                sql = field.race.bind(template, end - span, end)
                field.check(name, answers[name, span], duckdb(sql))
                asks = [functools.partial(peer, sql) for peer in field.peers.values()]
                theirs += min(milliseconds(ask) for ask in asks * 2)
            mean = statistics.mean(ours[label])
            rows.append([label, theirs, mean, max(ours[label]), theirs / mean])
    finally:
        duckdb("ROLLBACK")
        clickhouse(f"ALTER TABLE hits DROP PARTITION '{NOW:%F}'")
    table(["Refresh, ms", "Faster peer", "skein, mean", "skein, worst", "Speed-up"], rows)


def follow(field: Field, connection: psycopg.Connection) -> dict[str, list[float]]:
    """The time of each refresh but the first, which fills the cache."""
    hits = field.peers["duckdb"](f"SELECT ts, visit_num, {GIVEN} FROM ({ARRIVALS})")
    times: dict[str, list[float]] = {label: [] for label in RANGES}
    for second in range(SECONDS):
        began, now = time.monotonic(), NOW + dt.timedelta(seconds=second)
        with connection.cursor().copy(f"COPY hits (ts, visit_num, {GIVEN}) FROM STDIN") as copy:
            for hit in (hit for hit in hits if hit[0] == now):
                copy.write_row(hit)
        now += dt.timedelta(seconds=1)
        for label, span in RANGES.items():
            panels = (field.race.bind(sql, now - span, now) for _, sql in field.named.values())
            times[label].append(sum(query_ms(connection, sql) for sql in panels))
        time.sleep(max(0, began + 1 - time.monotonic()))
    return {label: each[1:] for label, each in times.items()}
