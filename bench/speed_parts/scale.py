"""Ten weeks, each a copy of the first with its own visits, scanned under a 4 GB memory limit."""

import datetime as dt
import functools
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import psycopg
from harness import milliseconds, query_ms, run, serve

from .field import FIRST_DAY, GIVEN, WEEK, Field, table

WEEKS = 10
LIMIT = "4GB"


class Scan(NamedTuple):
    """A query's times with no stored results: after other queries, and straight after itself."""

    first: float
    again: float


def report(field: Field) -> None:
    store, duckdb = build(field), field.peers["duckdb"]
    flags = "--memory-limit", LIMIT
    whole = FIRST_DAY, FIRST_DAY + WEEKS * WEEK
    with serve(field.skein, store, *flags) as large, large.connect() as connection:
        ours = {days: scans(field, connection, FIRST_DAY, days) for days in (70, 35, 7)}
        answers = {
            name: connection.execute(field.race.bind(sql, *whole)).fetchall()
            for name, (_, sql) in field.of_hits.items()
        }
        with serve(field.skein, field.week, *flags) as small, small.connect() as of_week:
            rounds = [[one_day(field, each) for each in (of_week, connection)] for _ in range(7)]

    duckdb(f"USE weeks; SET memory_limit = '{LIMIT}'")
    rows = []
    for name, (template, _) in field.of_hits.items():
        ask = functools.partial(duckdb, field.race.bind(template, *whole))
        began, answer = time.perf_counter(), ask()
        their_first = (time.perf_counter() - began) * 1000
        field.check(name, answers[name], answer)
        again = (ours[days][name].again for days in sorted(ours))
        rows.append([name, *again, milliseconds(ask), ours[70][name].first, their_first])
    duckdb("USE peer; RESET memory_limit")
    header = "7 days", "35 days", "70 days", "DuckDB", "70 days, first", "DuckDB, first"
    table(["Query, ms", *header], rows)
    of_seven, of_seventy = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"\nOne day, all queries: {of_seven:.0f} ms in 7 days, {of_seventy:.0f} ms in 70")


def scans(
    field: Field, connection: psycopg.Connection, since: dt.datetime, days: int
) -> dict[str, Scan]:
    connection.execute("SET skein.result_cache = off")
    until = since + dt.timedelta(days=days)
    return {
        name: Scan(*(query_ms(connection, field.race.bind(sql, since, until)) for _ in range(2)))
        for name, (_, sql) in field.of_hits.items()
    }


def one_day(field: Field, connection: psycopg.Connection) -> float:
    day = FIRST_DAY + dt.timedelta(days=3)
    return sum(scan.again for scan in scans(field, connection, day, 1).values())


def build(field: Field) -> Path:
    """Adds the weeks that are missing, to DuckDB's `weeks.hits` and to a store."""
    store, duckdb = field.work / "weeks", field.peers["duckdb"]
    duckdb(
        f"ATTACH '{field.work}/weeks.duckdb'; CREATE TABLE IF NOT EXISTS weeks.hits AS FROM hits"
    )
    run(field.skein, "load", "--data", store, "hits", field.work / "hits")
    with serve(field.skein, store) as server, server.connect() as connection:
        for week in range(1, WEEKS):
            later = f"ts + INTERVAL '{7 * week} days' AS ts, visit_num + {1000 * week} AS visit_num"
            present = f"SELECT 1 FROM {{}} WHERE ts >= '{FIRST_DAY + week * WEEK}' LIMIT 1"
            if not duckdb(present.format("weeks.hits")):
                copy = f"SELECT * REPLACE (day + {7 * week} AS day, {later}) FROM peer.hits"
                duckdb(f"INSERT INTO weeks.hits {copy}; CHECKPOINT weeks")
            if not connection.execute(present.format("hits").encode()).fetchall():
                copy = f"SELECT {later}, {GIVEN} FROM hits WHERE ts < '{FIRST_DAY + WEEK}'"
                connection.execute(f"INSERT INTO hits (ts, visit_num, {GIVEN}) {copy}".encode())
    return store
