#!/usr/bin/env python3
"""What a stream of small writes costs besides its latency.

    bench/run live_data.py [delete] [history] [connections]

delete       one row of a segment of four million, against enough rows to write it again
history      the store, start-up and memory after a day's worth of one-row commits, one a second
connections  the peak of memory while a thousand connections insert at once
"""

import asyncio
import random
import resource
import statistics
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg
from harness import argument_parser, query_ms, serve, stored_bytes
from tables import table

TABLE = """CREATE TABLE events (ts timestamptz, visitor bigint, page text, ms double precision)
           PARTITION BY RANGE (ts)"""
QUIET = "--log=error"
START = datetime(2024, 3, 1, tzinfo=UTC)


def insert(seconds: range, draw: random.Random) -> str:
    def row(second: int) -> str:
        ts = START + timedelta(seconds=second + draw.random())
        page, ms = int(draw.paretovariate(1)), round(draw.lognormvariate(5, 1), 1)
        return f"('{ts}', {draw.randrange(10**6)}, '/page/{page}', {ms})"

    return f"INSERT INTO events VALUES {', '.join(map(row, seconds))}"


def delete(skein: str, store: Path) -> None:
    fill = f"""INSERT INTO events
               SELECT timestamptz '{START}' + n * interval '20 ms', n, '/page/' || n % 997, random()
               FROM generate_series(1, 4000000) AS n"""
    with serve(skein, store, QUIET) as server, server.connect() as connection:
        for sql in (TABLE, fill, "VACUUM FULL"):
            connection.execute(sql.encode())

        def median_ms(conditions: list[str]) -> float:
            statements = (f"DELETE FROM events WHERE {own}" for own in conditions)
            return statistics.median(query_ms(connection, sql) for sql in statements)

        one = median_ms([f"visitor = {n * 333_331}" for n in range(1, 10)])
        many = median_ms([f"visitor BETWEEN {n}00000 AND {n}20000" for n in range(1, 6)])
    table(["Deleting, ms", "One row", "20,000 rows", "Ratio"], [["", one, many, one / many]])


def start(skein: str, store: Path) -> list[float]:
    """The median milliseconds to a first answer, and the megabytes that are then resident."""
    runs = []
    for _ in range(9):
        began = time.perf_counter()
        with serve(skein, store, QUIET) as server, server.connect() as connection:
            connection.execute("SELECT count(*) FROM events")
            runs.append(((time.perf_counter() - began) * 1000, server.memory_gb("VmRSS") * 1000))
    return [statistics.median(own) for own in zip(*runs, strict=True)]


def history(skein: str, store: Path) -> None:
    def megabytes() -> float:
        return (stored_bytes(store) - stored_bytes(store / "reserve")) / 1e6

    draw, rows = random.Random(1), []
    for commits in (range(8_640), range(8_640, 86_400)):
        # A round of upkeep for every few commits, as in a day that takes its time.
        with (
            serve(skein, store, QUIET, "--upkeep-interval=0.02") as server,
            server.connect() as connection,
        ):
            if commits.start == 0:
                connection.execute(TABLE)
            for second in commits:
                connection.execute(insert(range(second, second + 1), draw).encode())
            time.sleep(3)
            running = [megabytes(), server.memory_gb("VmRSS") * 1000]
        rows.append([f"{commits.stop:,} commits", *running, *start(skein, store)])
    with serve(skein, store, QUIET) as server, server.connect() as connection:
        connection.execute("VACUUM FULL")
    rows.append(["`VACUUM FULL`", megabytes(), "", *start(skein, store)])
    table(["After", "Store, MB", "Writing server, MB", "Start-up, ms", "New server, MB"], rows)


async def insert_at_once(url: str, rows: int) -> None:
    async def send(connection: psycopg.AsyncConnection, sql: bytes) -> None:
        for _ in range(10):
            await connection.execute(sql, prepare=False)

    clients = [await psycopg.AsyncConnection.connect(url, autocommit=True) for _ in range(1000)]
    sql = insert(range(rows), random.Random(1)).encode()
    await asyncio.gather(*(send(client, sql) for client in clients))
    await asyncio.gather(*(client.close() for client in clients))


def connections(skein: str, store: Path) -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    figures = []
    for limit_mb, rows in [(300, 1), (300, 100), (1000, 1000)]:
        flags = [QUIET, "--max-connections=1010", f"--memory-limit={limit_mb}MB"]
        with serve(skein, store / str(rows), *flags) as server, server.connect() as connection:
            connection.execute(TABLE)
            asyncio.run(insert_at_once(server.url, rows))
            if connection.execute("SELECT count(*) FROM events").fetchall() != [(10_000 * rows,)]:
                raise SystemExit("rows were lost or doubled")
            peak_mb = server.memory_gb("VmHWM") * 1000
        figures.append([f"{rows:,}", f"{limit_mb:,}", peak_mb, peak_mb / limit_mb])
    table(["Rows a commit", "Limit, MB", "Peak, MB", "Ratio"], figures)


def main() -> None:
    parts = {part.__name__: part for part in (delete, history, connections)}
    parser = argument_parser(__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)}")
    for name in args.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](args.skein, Path(folder))


if __name__ == "__main__":
    main()
