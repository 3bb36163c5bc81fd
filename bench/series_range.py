#!/usr/bin/env python3
"""Splicer's experiment: the time of one metric query against the length of its range.

    series_range.py METRICS [--skein target/release/skein]

METRICS is a folder that `skein load metrics` takes, with at least 52 hours of proc.stat.cpu.
Prints a Markdown table of median milliseconds through the wire.
"""

import argparse
import datetime as dt
import statistics
import tempfile

import psycopg
from harness import query_ms, run, serve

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


def report(connection: psycopg.Connection) -> None:
    [(last,)] = connection.execute("SELECT max(ts) FROM metrics").fetchall()
    print("| Hours |", " | ".join(map(str, HOURS)), "|\n|---|" + "--:|" * len(HOURS))
    for cache in b"off", b"on":
        connection.execute(b"SET skein.result_cache = " + cache)
        times = (f"{refresh_ms(connection, last, hours):.1f}" for hours in HOURS)
        print(f"| Cache {cache.decode()}, ms |", " | ".join(times), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("metrics")
    parser.add_argument("--skein", default="target/release/skein")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as store:
        run(args.skein, "load", "--data", store, "metrics", args.metrics)
        with serve(args.skein, store) as server, server.connect() as connection:
            report(connection)


if __name__ == "__main__":
    main()
