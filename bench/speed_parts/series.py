"""The time of one metric query against the length of its range: medians through the wire."""

import datetime as dt
import statistics
import tempfile

import psycopg
from harness import query_ms, serve
from tables import table
from workload.dataset import Dataset

QUERY = "SELECT * FROM series('sum:10m-avg:rate:proc.stat.cpu{{dc=*}}', '{}', '{}')"
HOURS = (4, 8, 12, 24, 36, 48)
REFRESHES = 11
STEP = dt.timedelta(minutes=10)


def refresh_ms(connection: psycopg.Connection, last: dt.datetime, hours: int) -> float:
    """Each refresh moves the range by one bucket, so no whole answer is used twice."""
    times = []
    for back in range(REFRESHES, -1, -1):
        until = last - back * STEP
        times.append(query_ms(connection, QUERY.format(until - dt.timedelta(hours=hours), until)))
    return statistics.median(times[1:])


def report(data: Dataset) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as store:
        data.load(store, "metrics")
        with serve(data.skein, store) as server, server.connect() as connection:
            [(last,)] = connection.execute("SELECT max(ts) FROM metrics").fetchall()
            for cache in "off", "on":
                connection.execute(f"SET skein.result_cache = {cache}".encode())
                times = (refresh_ms(connection, last, hours) for hours in HOURS)
                rows.append([f"Cache {cache}, ms", *times])
    table(["Hours", *HOURS], rows)
