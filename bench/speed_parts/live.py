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

from .field import FIRST_DAY, GIVEN, WEEK, Field, table

SECONDS = 90
START = FIRST_DAY + WEEK - dt.timedelta(hours=1, seconds=SECONDS / 2)
END = START + dt.timedelta(seconds=SECONDS)
RANGES = {"Last 24 hours": dt.timedelta(days=1), "Last 7 days": WEEK}


def report(field: Field) -> None:
    with tempfile.TemporaryDirectory() as store:
        shutil.copytree(field.week, store, dirs_exist_ok=True)
        with serve(field.skein, store) as server, server.connect() as connection:
            connection.execute(f"DELETE FROM hits WHERE ts >= '{START}'".encode())
            ours = follow(field, connection)
            answers = {
                (name, span): connection.execute(field.race.bind(sql, END - span, END)).fetchall()
                for name, (_, sql) in field.named.items()
                for span in RANGES.values()
            }

    rows = []
    for label, span in RANGES.items():
        theirs = 0.0
        for name, (template, _) in field.named.items():
            sql = field.race.bind(template, END - span, END)
            field.check(name, answers[name, span], field.peers["duckdb"](sql))
            asks = [functools.partial(peer, sql) for peer in field.peers.values()]
            theirs += min(milliseconds(ask) for ask in asks * 2)
        mean = statistics.mean(ours[label])
        rows.append([label, theirs, mean, max(ours[label]), theirs / mean])
    table(["Refresh, ms", "Faster peer", "skein, mean", "skein, worst", "Speed-up"], rows)


def follow(field: Field, connection: psycopg.Connection) -> dict[str, list[float]]:
    """The time of each refresh but the first, which fills the cache."""
    columns = f"ts, visit_num, {GIVEN}"
    hits = field.peers["duckdb"](
        f"SELECT {columns} FROM hits WHERE ts BETWEEN '{START}' AND '{END}'"
    )
    times: dict[str, list[float]] = {label: [] for label in RANGES}
    for second in range(SECONDS):
        began, now = time.monotonic(), START + dt.timedelta(seconds=second)
        with connection.cursor().copy(f"COPY hits ({columns}) FROM STDIN") as copy:
            for hit in (hit for hit in hits if hit[0] == now):
                copy.write_row(hit)
        now += dt.timedelta(seconds=1)
        for label, span in RANGES.items():
            panels = (field.race.bind(sql, now - span, now) for _, sql in field.named.values())
            times[label].append(sum(query_ms(connection, sql) for sql in panels))
        time.sleep(max(0, began + 1 - time.monotonic()))
    return {label: each[1:] for label, each in times.items()}
