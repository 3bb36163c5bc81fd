#!/usr/bin/env python3
"""A store that took its rows one commit at a time, against one that took them at once.

    bench/run small_commits.py [--commits 10000]

Both end with VACUUM. Then each is started several times, in turn, and asked the same queries.
"""

import statistics
import tempfile
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

from harness import argument_parser, query_ms, serve

TABLE = "CREATE TABLE events (ts timestamptz, page text, amount bigint) PARTITION BY RANGE (ts)"
QUERIES = {
    "Top pages": "SELECT page, sum(amount) FROM events GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10",
    "Rows by hour": "SELECT date_trunc('hour', ts), count(*) FROM events GROUP BY 1 ORDER BY 1",
    "One row": "SELECT * FROM events WHERE amount = 77",
}
STARTS = 15
QUIET = "--log=warn"


def row(n: int) -> str:
    ts = datetime(2024, 3, 1, tzinfo=UTC) + timedelta(seconds=30 * n)
    return f"('{ts}', '/page/{n * n % 101}', {n})"


def fill(skein: str, store: Path, commits: list[str]) -> list[object]:
    """Return the answers that the store then gives."""
    with serve(skein, store, QUIET) as server, server.connect() as connection:
        connection.execute(TABLE)
        times = [query_ms(connection, f"INSERT INTO events VALUES {rows}") for rows in commits]
        count = "SELECT count(*) FROM skein.segments"
        [(before,)] = connection.execute(count)
        connection.execute("VACUUM")
        [(after,)] = connection.execute(count)
        answers: list[object] = [
            connection.execute(sql.encode()).fetchall() for sql in QUERIES.values()
        ]
    files = sum(file.is_file() for file in store.rglob("*"))
    print(
        f"{len(commits):,} commits, median {statistics.median(times):.1f} ms: {before} segments,"
        f" and after VACUUM {after} segments and {files} files in all"
    )
    return answers


def start_and_ask(skein: str, store: Path, times: dict[str, list[float]]) -> None:
    began = time.perf_counter()
    with serve(skein, store, QUIET) as server, server.connect() as connection:
        connection.execute("SELECT 1")
        times["Start to first answer"].append((time.perf_counter() - began) * 1000)
        connection.execute("SET skein.result_cache = off")
        for name, sql in QUERIES.items():
            times[f"{name}, first"].append(query_ms(connection, sql))
            times[f"{name}, again"].append(query_ms(connection, sql))


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--commits", type=int, default=10_000)
    args = parser.parse_args()
    rows = [row(n) for n in range(args.commits)]
    with tempfile.TemporaryDirectory() as folder:
        singly, at_once = Path(folder, "singly"), Path(folder, "at-once")
        if fill(args.skein, singly, rows) != fill(args.skein, at_once, [", ".join(rows)]):
            raise SystemExit("the two stores give different answers")
        times: dict[Path, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for store in [singly, at_once] * STARTS:
            start_and_ask(args.skein, store, times[store])
    print("| Median ms | A row a commit | One commit | Ratio |\n|---|--:|--:|--:|")
    for name in times[singly]:
        many, one = (statistics.median(times[store][name]) for store in (singly, at_once))
        print(f"| {name} | {many:.2f} | {one:.2f} | {many / one:.2f} |")


if __name__ == "__main__":
    main()
