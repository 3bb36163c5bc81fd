"""Ten weeks, each a copy of the first with its own visits, scanned under a 4 GB memory limit."""

import datetime as dt
import functools
import statistics
from pathlib import Path

import psycopg
from harness import milliseconds, query_ms, serve
from tables import table
from workload.answers import check
from workload.dataset import INPUT_COLUMNS, WEEK, Dataset
from workload.generate import FIRST_DAY
from workload.queries import HITS_QUERIES

WEEKS = 10
LIMIT = "4GB"


def report(data: Dataset) -> None:
    store, duckdb = build(data), data.peers.duckdb
    flags = "--memory-limit", LIMIT
    whole = FIRST_DAY, FIRST_DAY + WEEKS * WEEK
    with serve(data.skein, store, *flags) as large, large.connect() as connection:
        ours = {days: scans(connection, FIRST_DAY, days) for days in (70, 35, 7)}
        answers = {
            query.name: connection.execute(query.for_skein(*whole)).fetchall()
            for query in HITS_QUERIES
        }
        with serve(data.skein, data.week_store, *flags) as small, small.connect() as of_week:
            rounds = [[one_day(each) for each in (of_week, connection)] for _ in range(7)]

    duckdb(f"USE weeks; SET memory_limit = '{LIMIT}'")
    rows = []
    for query in HITS_QUERIES:
        name = query.name
        ask = functools.partial(duckdb, query.for_peers(*whole))
        check(name, answers[name], ask())
        rows.append([name, *(ours[days][name] for days in sorted(ours)), milliseconds(ask)])
    duckdb("USE peer; RESET memory_limit")
    header = "7 days", "35 days", "70 days", "DuckDB"
    table(["Query, ms", *header], rows)
    of_seven, of_seventy = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"\nOne day, all queries: {of_seven:.0f} ms in 7 days, {of_seventy:.0f} ms in 70")


def scans(connection: psycopg.Connection, since: dt.datetime, days: int) -> dict[str, float]:
    """Each query's milliseconds with no stored results, straight after itself."""
    connection.execute("SET skein.result_cache = off")
    until = since + dt.timedelta(days=days)
    return {
        query.name: [query_ms(connection, query.for_skein(since, until)) for _ in range(2)][1]
        for query in HITS_QUERIES
    }


def one_day(connection: psycopg.Connection) -> float:
    day = FIRST_DAY + dt.timedelta(days=3)
    return sum(scans(connection, day, 1).values())


def build(data: Dataset) -> Path:
    """Adds the weeks that are missing, to DuckDB's `weeks.hits` and to a store."""
    store, duckdb = data.folder / "weeks", data.peers.duckdb
    duckdb(
        f"ATTACH '{data.folder}/weeks.duckdb'; CREATE TABLE IF NOT EXISTS weeks.hits AS FROM hits"
    )
    data.load(store, "hits")
    with serve(data.skein, store) as server, server.connect() as connection:
        for week in range(1, WEEKS):
            later = f"ts + INTERVAL '{7 * week} days' AS ts, visit_num + {1000 * week} AS visit_num"
            present = f"SELECT 1 FROM {{}} WHERE ts >= '{FIRST_DAY + week * WEEK}' LIMIT 1"
            if not duckdb(present.format("weeks.hits")):
                copy = f"SELECT * REPLACE (day + {7 * week} AS day, {later}) FROM peer.hits"
                duckdb(f"INSERT INTO weeks.hits {copy}; CHECKPOINT weeks")
            if not connection.execute(present.format("hits").encode()).fetchall():
                copy = f"SELECT {later}, {INPUT_COLUMNS} FROM hits WHERE ts < '{FIRST_DAY + WEEK}'"
                connection.execute(
                    f"INSERT INTO hits (ts, visit_num, {INPUT_COLUMNS}) {copy}".encode()
                )
    return store
