#!/usr/bin/env python3
"""The cost of a commit into a large materialized view, against one into an empty view.

    bench/run views.py [--keys 10000000]

Also prints the stored bytes per key, and the time of the first query after a restart.
"""

import statistics
import tempfile
from pathlib import Path

import psycopg
from harness import argument_parser, query_ms, serve

TABLE = """
CREATE TABLE {0} (ts timestamptz, account bigint, amount bigint) PARTITION BY RANGE (ts);
CREATE MATERIALIZED VIEW {0}_totals AS
SELECT account, count(*) AS events, sum(amount) AS amount FROM {0} GROUP BY account
"""
# Accounts are scattered over 63 bits, so that they cost what real identifiers would.
INSERT = """
INSERT INTO {table}
SELECT timestamptz '2024-03-01' + (n * 5 / {keys}) * interval '1 day',
       n * 2654435761 % 4294967291 * 2147483647 + n * n % 2147483629, n * n % 9973
FROM generate_series({first}::bigint, {last}) AS n
"""
COMMITS = 40
ROWS = 1000


def compare_commits(connection: psycopg.Connection, keys: int) -> None:
    times: dict[str, list[float]] = {"large": [], "empty": []}
    for commit in range(COMMITS):
        connection.execute("TRUNCATE empty")
        for table in sorted(times, reverse=commit % 2 == 0):
            first = commit * ROWS
            sql = INSERT.format(table=table, keys=keys, first=first, last=first + ROWS - 1)
            times[table].append(query_ms(connection, sql))
    large, empty = (statistics.median(times[table]) for table in times)
    print(
        f"a commit of {ROWS:,} rows: {large:.1f} ms into {keys:,} keys,"
        f" {empty:.1f} ms into none, ratio {large / empty:.2f}"
    )


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--keys", type=int, default=10_000_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as store:
        with serve(args.skein, store) as server, server.connect() as connection:
            for table in "large", "empty":
                connection.execute(TABLE.format(table).encode())
            fill = INSERT.format(table="large", keys=args.keys, first=0, last=args.keys - 1)
            connection.execute(fill.encode())
            stored = sum(file.stat().st_size for file in Path(store).glob("states/*/*"))
            print(f"{stored / args.keys:.1f} bytes a key, for a bigint with a count and a sum")
            compare_commits(connection, args.keys)
        with serve(args.skein, store) as server, server.connect() as connection:
            one = query_ms(connection, "SELECT * FROM large_totals WHERE account = 0")
            print(f"one key, first query after a restart: {one:.0f} ms")
            [(keys,)] = connection.execute("SELECT count(*) FROM large_totals").fetchall()
            if keys != args.keys:
                raise SystemExit(f"the view has {keys:,} keys")


if __name__ == "__main__":
    main()
