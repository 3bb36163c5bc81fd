#!/usr/bin/env python3
"""64 clients mix dashboards, ingest and heavy ad hoc queries under a memory limit.

    bench/run soak.py [--minutes 10] [--rows 10000000]

Every answer is checked. The run fails on a wrong answer or an error, on resident memory past 1.25
times the limit, and on memory or descriptors that still grow in the last third. Linux only.
"""

import random
import statistics
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import psycopg
from harness import Rows, Server, argument_parser, serve

START = datetime(2024, 3, 1, tzinfo=UTC)
DAY = 86_400
HISTORY = 10 * DAY
BATCH = 100

# Row n is a function of n, so that the right answers need no database. Page p has 2p + 1 of every
# 10,000 rows, a visit has five, and the URLs of ten million rows alone overflow the cache.
FILL = """
INSERT INTO hits (ts, post_pagename, post_visid_high, post_visid_low, visit_num, visit_page_num,
                  user_agent, visit_referrer, post_page_url)
SELECT timestamptz '{start}' + n * {seconds} / {rows} * interval '1 second',
       'page-' || 100 + floor(sqrt(n % 10000))::int, '1', (n / 5)::text, n / 5, n % 5,
       (ARRAY['Chrome', 'Safari', 'Firefox'])[n / 5 % 3 + 1],
       'https://site' || n / 5 % 17 % 7 || '.com/',
       'https://shop.example/' || repeat('aisle/', 12) || 1000000000 + n
FROM generate_series(0::bigint, {rows} - 1) AS n
"""
# These are compared with their own first answer, taken with the cache off.
PANELS = ["top_pages_by_browser", "top_pages_by_previous_top_pages", "top_referring_domains"]


class Sample(NamedTuple):
    resident: float
    cached: float
    descriptors: int


def at(second: int) -> str:
    return f"'{START + timedelta(seconds=second)}'"


def descriptors(server: Server) -> int:
    return len(list(Path(f"/proc/{server.pid}/fd").iterdir()))


def ask(connection: psycopg.Connection, sql: str) -> Rows:
    return connection.execute(sql.encode()).fetchall()


class Soak:
    def __init__(self, server: Server, rows: int) -> None:
        self.server, self.rows = server, rows
        self.stopped = threading.Event()
        self.lock = threading.Lock()
        self.batches: Counter[str] = Counter()
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.failures: list[str] = []
        with server.connect() as connection:
            connection.execute(FILL.format(start=START, seconds=HISTORY, rows=rows).encode())
            connection.execute("SET skein.result_cache = off")
            panels = [f"SELECT * FROM {panel}({at(0)}, {at(7 * DAY)})" for panel in PANELS]
            self.panels = [(sql, ask(connection, sql)) for sql in panels]
        self.began = time.monotonic()

    def elapsed(self) -> int:
        return int(time.monotonic() - self.began)

    def first_row(self, second: int) -> int:
        return -(-second * self.rows // HISTORY)

    def timed(self, kind: str, connection: psycopg.Connection, sql: str) -> Rows:
        began = time.perf_counter()
        rows = ask(connection, sql)
        with self.lock:
            self.seconds[kind].append(time.perf_counter() - began)
        return rows

    def expect(self, kind: str, connection: psycopg.Connection, sql: str, expected: Rows) -> None:
        if (found := self.timed(kind, connection, sql)) != expected:
            self.failures.append(f"{sql} gave {found}, not {expected}")

    def dashboard(self, connection: psycopg.Connection, rng: random.Random) -> None:
        self.expect("repeated panel", connection, *rng.choice(self.panels))

        since = DAY + self.elapsed() * 7 % DAY
        first, end = self.first_row(since), self.first_row(since + 7 * DAY)

        def views(page: int, rows: int) -> int:
            return rows // 10_000 * (2 * page + 1) + min(
                max(rows % 10_000 - page**2, 0), 2 * page + 1
            )

        pages = [
            (f"page-{100 + page}", views(page, end) - views(page, first)) for page in range(100)
        ]
        sql = f"SELECT * FROM top_pages({at(since)}, {at(since + 7 * DAY)})"
        self.expect("moving range", connection, sql, sorted(pages, key=lambda p: -p[1])[:10])

        least = self.batches["acknowledged"] * BATCH
        sql = f"SELECT coalesce(sum(pageviews), 0) FROM pageviews({at(HISTORY)})"
        [(live,)] = self.timed("live panel", connection, sql)
        if not least <= live <= self.batches["sent"] * BATCH or live % BATCH:
            self.failures.append(f"{live} live rows were seen when {least} had been acknowledged")
        self.stopped.wait(rng.uniform(0.5, 1.5))

    def ingest(self, connection: psycopg.Connection, rng: random.Random) -> None:
        now, began = START + timedelta(seconds=HISTORY + self.elapsed()), time.perf_counter()
        with self.lock:
            self.batches["sent"] += 1
        sql = "COPY hits (ts, post_pagename, post_visid_low, user_agent) FROM STDIN"
        with connection.cursor() as cursor, cursor.copy(sql) as copy:
            for _ in range(BATCH):
                copy.write_row((now, f"new-{rng.randrange(50)}", rng.getrandbits(40), "Chrome"))
        with self.lock:
            self.batches["acknowledged"] += 1
            self.seconds["ingest"].append(time.perf_counter() - began)
        self.stopped.wait(rng.uniform(0.25, 0.75))

    def ad_hoc(self, connection: psycopg.Connection, rng: random.Random) -> None:
        since = rng.randrange(6 * DAY)
        until = since + rng.randrange(2 * DAY, 4 * DAY)
        first, end = self.first_row(since), self.first_row(until)
        count, shift = end - first, rng.randrange(1, 100)
        some = f"""(SELECT visit_num * 5 + visit_page_num AS n, post_visid_low AS visitor,
                    post_page_url AS url FROM hits WHERE ts >= {at(since)} AND ts < {at(until)})"""
        visitors = (end - 1) // 5 - first // 5 + 1
        queries: dict[str, tuple[str, tuple[int, ...]]] = {
            "heavy aggregate": (
                f"""SELECT count(*), sum(urls) FROM (SELECT visitor, count(*) AS urls, max(url)
                    FROM {some} h GROUP BY 1 HAVING max(url) > '{shift}') g""",
                (visitors, count),
            ),
            "heavy join": (
                f"""SELECT count(*) FROM {some} a JOIN {some} b ON b.n = a.n + {shift}
                    WHERE a.url < b.url""",
                (count - shift,),
            ),
            "heavy sort": (
                f"SELECT n FROM {some} h ORDER BY url DESC OFFSET {count - 1}",
                (first,),
            ),
            "heavy window": (
                f"""SELECT count(*) FROM (SELECT url, lag(url) OVER
                    (PARTITION BY n % {shift} ORDER BY n) AS before FROM {some} h) w
                    WHERE before < url""",
                (count - shift,),
            ),
        }
        kind, (sql, expected) = rng.choice(list(queries.items()))
        if rng.random() < 0.2:
            connection.execute(f"SET statement_timeout = {rng.randrange(100, 5000)}".encode())
            try:
                self.expect(kind, connection, sql, [expected])
            except psycopg.errors.QueryCanceled:
                pass
            connection.execute("RESET statement_timeout")
        else:
            self.expect(kind, connection, sql, [expected])

    def client(self, step: Callable[[psycopg.Connection, random.Random], None], seed: int) -> None:
        """Reconnects often, so that a leak in each connection adds up."""
        rng = random.Random(seed)
        while not self.stopped.is_set():
            try:
                with self.server.connect() as connection:
                    for _ in range(rng.randrange(1, 40)):
                        if not self.stopped.is_set():
                            step(connection, rng)
            except psycopg.Error as error:
                self.failures.append(f"{step.__name__}: {error.sqlstate} {error}")
                self.stopped.wait(1)

    def watch(self, seconds: int) -> list[Sample]:
        samples: list[Sample] = []
        print("second  resident GB  cached GB  descriptors  (medians)")
        with self.server.connect() as connection:
            while self.elapsed() < seconds:
                time.sleep(1)
                [(cached,)] = ask(connection, "SELECT sum(bytes)::float8 / 1e9 FROM skein.cache")
                samples.append(
                    Sample(self.server.memory_gb("VmRSS"), cached, descriptors(self.server))
                )
                if len(samples) % (every := max(seconds // 20, 1)) == 0:
                    resident, cached, files = median(samples[-every:])
                    print(
                        f"{self.elapsed():6} {resident:12.2f} {cached:10.2f} {files:12}", flush=True
                    )
        return samples

    def run(self, seconds: int) -> list[Sample]:
        steps = [self.dashboard] * 48 + [self.ingest] * 8 + [self.ad_hoc] * 8
        with ThreadPoolExecutor(len(steps)) as pool:
            clients = [pool.submit(self.client, step, seed) for seed, step in enumerate(steps)]
            try:
                samples = self.watch(seconds)
            finally:
                self.stopped.set()
            for client in wait(clients).done:
                client.result()
        with self.server.connect() as connection:
            stored = self.rows + self.batches["acknowledged"] * BATCH
            self.expect("last count", connection, "SELECT count(*) FROM hits", [(stored,)])
        return samples


def median(samples: list[Sample]) -> Sample:
    return Sample(*map(statistics.median_low, zip(*samples, strict=True)))


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--memory-limit", type=float, default=2, metavar="GB")
    args = parser.parse_args()
    flags = ["--memory-limit", f"{args.memory_limit}GB", "--log", "error"]
    with tempfile.TemporaryDirectory() as store, serve(args.skein, store, *flags) as server:
        idle_before = descriptors(server)
        soak = Soak(server, args.rows)
        samples = soak.run(int(args.minutes * 60))
        time.sleep(2)
        peak, idle_after = server.memory_gb("VmHWM"), descriptors(server)

    print("\nwhat              answers  median ms  99th percentile ms")
    for kind, seconds in sorted(soak.seconds.items()):
        half, most = (sorted(seconds)[int(len(seconds) * part)] * 1000 for part in (0.5, 0.99))
        print(f"{kind:16} {len(seconds):8} {half:10.1f} {most:19.1f}")
    third = len(samples) // 3
    middle, last = median(samples[-2 * third : -third]), median(samples[-third:])
    targets = {
        f"wrong answers and errors: {len(soak.failures)}": not soak.failures,
        f"peak resident memory: {peak:.2f} GB": peak < 1.25 * args.memory_limit,
        f"resident memory, middle and last third: {middle.resident:.2f}, {last.resident:.2f} GB": (
            last.resident <= 1.1 * middle.resident
        ),
        f"descriptors, middle and last third: {middle.descriptors}, {last.descriptors}": (
            last.descriptors <= 1.1 * middle.descriptors
        ),
        # Background maintenance may have a file or two open.
        f"descriptors without clients, before and after: {idle_before}, {idle_after}": (
            idle_after <= idle_before + 2
        ),
    }
    print(*(failure for failure, _ in Counter(soak.failures).most_common(10)), sep="\n")
    for target, is_met in targets.items():
        print("ok    " if is_met else "MISSED", target)
    if not all(targets.values()):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
