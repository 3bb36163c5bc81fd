#!/usr/bin/env python3
"""Rows a second and commit latency by the size of a batch, beside PostgreSQL.

    bench/batches.py [--skein target/release/skein] [--sizes 1 100 10000 1000000] [--seconds 4]

One client sends each batch as a COPY in text form and waits for its durable commit. The systems
take turns, so that neither runs beside the other. PostgreSQL's table has no index, which is its
fastest case; skein's sorts and compresses, and is compacted in the background meanwhile.
"""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import cycle

import psycopg
from harness import milliseconds, postgres, serve

COLUMNS = "(ts timestamptz, account bigint, page text, country text, amount float8)"
COUNTRIES = ["US", "DE", "IN", "BR", "JP", "GB", "FR", "NG"]
TURNS = 3
PIECE = 1 << 16


@dataclass
class Run:
    """One system's commits of one size."""

    connection: psycopg.Connection
    table: str
    times: list[float] = field(default_factory=list)

    def send(self, batches: Iterator[bytes], seconds: float) -> None:
        until = time.perf_counter() + seconds
        while time.perf_counter() < until:
            self.times.append(milliseconds(partial(self.copy, next(batches))))

    def copy(self, batch: bytes) -> None:
        # Straight through libpq, so that the driver's own time does not hide the gap.
        link = self.connection.pgconn
        link.nonblocking = 0
        link.exec_(f"COPY {self.table} FROM STDIN".encode())
        for start in range(0, len(batch), PIECE):
            link.put_copy_data(batch[start : start + PIECE])
        link.put_copy_end()
        while result := link.get_result():
            if result.status != psycopg.pq.ExecStatus.COMMAND_OK:
                raise SystemExit(result.get_error_message())

    def check(self, size: int) -> None:
        [(rows,)] = self.connection.execute(f"SELECT count(*) FROM {self.table}".encode())
        if rows != size * len(self.times):
            raise SystemExit(f"{rows:,} rows are stored of {size * len(self.times):,} sent")
        self.connection.execute(f"DROP TABLE {self.table}".encode())

    def rate(self, size: int) -> float:
        return size * 1000 / statistics.mean(self.times)

    def median(self) -> float:
        return statistics.median(self.times)

    def cells(self, size: int) -> str:
        slow = sorted(self.times)[len(self.times) * 99 // 100]
        return f"{self.rate(size):,.0f} | {self.median():.2f} | {slow:.2f}"


def events(count: int) -> list[bytes]:
    chance, start = random.Random(1), datetime(2024, 3, 1, tzinfo=UTC)
    return [
        f"{start + timedelta(milliseconds=n * 20):%Y-%m-%d %H:%M:%S.%f}+00"
        f"\t{chance.randrange(10**7)}\t/products/{int(chance.paretovariate(0.5)) % 10_000}"
        f"\t{chance.choice(COUNTRIES)}\t{chance.randrange(100_000) / 100}\n".encode()
        for n in range(count)
    ]


def compare(ours: Run, theirs: Run, size: int, rows: list[bytes], seconds: float) -> None:
    starts = range(0, len(rows) - size + 1, size)[:10_000]
    batches = [b"".join(rows[start : start + size]) for start in starts]
    ours.connection.execute(f"CREATE TABLE {ours.table} {COLUMNS} PARTITION BY RANGE (ts)".encode())
    theirs.connection.execute(f"CREATE TABLE {theirs.table} {COLUMNS}".encode())
    feeds = [(ours, cycle(batches)), (theirs, cycle(batches))]
    for _ in range(TURNS):
        for run, feed in feeds:
            run.send(feed, seconds / TURNS)
            # What each has put off is finished before the other's turn, and is not timed.
            run.connection.execute("VACUUM" if run is ours else "CHECKPOINT")
    for run in ours, theirs:
        run.check(size)
    print(
        f"| {size:,} | {ours.cells(size)} | {theirs.cells(size)}"
        f" | {ours.rate(size) / theirs.rate(size):.2f} | {ours.median() / theirs.median():.2f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skein", default="target/release/skein")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 100, 10_000, 1_000_000])
    parser.add_argument("--seconds", type=float, default=4, help="for each system and size")
    args = parser.parse_args()
    rows = events(max(*args.sizes, 100_000))
    with (
        tempfile.TemporaryDirectory() as store,
        serve(args.skein, store) as skein,
        postgres("autovacuum=off", "max_wal_size=8GB") as rival,
        skein.connect() as ours,
        rival.connect() as theirs,
    ):
        print(
            "| Rows a batch | skein rows/s | Median ms | p99 ms | PostgreSQL rows/s | Median ms"
            " | p99 ms | Rows/s, ratio | Median, ratio |\n" + "|--:" * 9 + "|"
        )
        for size in args.sizes:
            compare(Run(ours, "events"), Run(theirs, "events"), size, rows, args.seconds)


if __name__ == "__main__":
    main()
