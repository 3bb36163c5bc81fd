#!/usr/bin/env python3
"""Rows a second and commit latency by the size of a batch, beside PostgreSQL.

    bench/run batches.py [--sizes 1 100 10000 1000000] [--seconds 4]

One client sends each batch as a COPY in text form and waits for its durable commit. The systems
take turns, so that neither runs beside the other. PostgreSQL's table has no index, which is its
fastest case; skein's sorts and compresses, and is compacted in the background meanwhile.
"""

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
from harness import argument_parser, milliseconds, postgres, serve

COLUMNS = "(ts timestamptz, account bigint, page text, country text, amount float8)"
COUNTRIES = ["US", "DE", "IN", "BR", "JP", "GB", "FR", "NG"]
TURNS = 3
CHUNK_BYTES = 1 << 16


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
        libpq = self.connection.pgconn
        libpq.nonblocking = 0
        libpq.exec_(f"COPY {self.table} FROM STDIN".encode())
        for start in range(0, len(batch), CHUNK_BYTES):
            libpq.put_copy_data(batch[start : start + CHUNK_BYTES])
        libpq.put_copy_end()
        while result := libpq.get_result():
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
    rng, start = random.Random(1), datetime(2024, 3, 1, tzinfo=UTC)
    return [
        f"{start + timedelta(milliseconds=n * 20):%Y-%m-%d %H:%M:%S.%f}+00"
        f"\t{rng.randrange(10**7)}\t/products/{int(rng.paretovariate(0.5)) % 10_000}"
        f"\t{rng.choice(COUNTRIES)}\t{rng.randrange(100_000) / 100}\n".encode()
        for n in range(count)
    ]


def compare(ours: Run, theirs: Run, size: int, rows: list[bytes], seconds: float) -> None:
    starts = range(0, len(rows) - size + 1, size)[:10_000]
    batches = [b"".join(rows[start : start + size]) for start in starts]
    ours.connection.execute(f"CREATE TABLE {ours.table} {COLUMNS} PARTITION BY RANGE (ts)".encode())
    theirs.connection.execute(f"CREATE TABLE {theirs.table} {COLUMNS}".encode())
    turns = [(ours, cycle(batches)), (theirs, cycle(batches))]
    for _ in range(TURNS):
        for run, source in turns:
            run.send(source, seconds / TURNS)
            # Deferred work is finished before the other system's turn, and is not timed.
            run.connection.execute("VACUUM" if run is ours else "CHECKPOINT")
    for run in ours, theirs:
        run.check(size)
    print(
        f"| {size:,} | {ours.cells(size)} | {theirs.cells(size)}"
        f" | {ours.rate(size) / theirs.rate(size):.2f} | {ours.median() / theirs.median():.2f} |",
        flush=True,
    )


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 100, 10_000, 1_000_000])
    parser.add_argument("--seconds", type=float, default=4, help="for each system and size")
    args = parser.parse_args()
    rows = events(max(*args.sizes, 100_000))
    with (
        tempfile.TemporaryDirectory() as store,
        serve(args.skein, store) as skein,
        postgres("autovacuum=off", "max_wal_size=8GB") as peer,
        skein.connect() as ours,
        peer.connect() as theirs,
    ):
        print(
            "| Rows a batch | skein rows/s | Median ms | p99 ms | PostgreSQL rows/s | Median ms"
            " | p99 ms | Rows/s, ratio | Median, ratio |\n" + "|--:" * 9 + "|"
        )
        for size in args.sizes:
            compare(Run(ours, "events"), Run(theirs, "events"), size, rows, args.seconds)


if __name__ == "__main__":
    main()
