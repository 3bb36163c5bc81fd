"""Start-up, planning and a small commit in a catalog of a million segments, against ten thousand.

The segments are entries without files, written straight into the log.
"""

import datetime as dt
import json
import resource
import shutil
import statistics
import subprocess
import time
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import query_ms, serve, stored_bytes
from tables import table
from workload.dataset import Dataset

FEW, MANY = 10_000, 1_000_000
SEGMENTS_PER_DAY = 1000, 10
# Each record is put into manifests by itself, which bounds the memory that building a store takes.
SEGMENTS_PER_RECORD = 100_000
STARTS, PLANS = 9, 21

CREATE = "CREATE TABLE t (ts timestamptz, visitor bigint, page text) PARTITION BY RANGE (ts)"
PLAN = """EXPLAIN SELECT page, count(*) FROM t
WHERE ts >= '1970-01-06' AND ts < '1970-01-07' GROUP BY 1"""
INSERT = "INSERT INTO t VALUES ('1970-01-03', 1, 'home')"
DAY_MICROS = 86_400_000_000


def report(data: Dataset) -> None:
    many = max(FEW, round(MANY * data.size))
    for per_day in SEGMENTS_PER_DAY:
        stores = [data.folder / f"catalog-{count}" for count in ("few", "many")]
        for store, count in zip(stores, (FEW, many), strict=True):
            build(data.skein, store, count, per_day)
        figures: dict[str, tuple[list[float], list[float]]] = {}
        # The stores take turns, so that both meet the same state of the machine.
        for _ in range(STARTS):
            for side, store in enumerate(stores):
                for name, value in measure(data.skein, store, per_day):
                    figures.setdefault(name, ([], []))[side].append(value)
        medians = {name: [*map(statistics.median, sides)] for name, sides in figures.items()}
        header = [f"{per_day:,} segments a day", f"{FEW:,} segments", f"{many:,}", "Ratio"]
        table(header, ([name, few, more, more / few] for name, (few, more) in medians.items()))
        print()
        for store in stores:
            shutil.rmtree(store)


def measure(skein: str, store: Path, per_day: int) -> Iterator[tuple[str, float]]:
    for name, statement in ("SELECT 1", "SELECT 1"), ("a one-day plan", PLAN):
        cpu, began = children_cpu_ms(), time.perf_counter()
        sql(skein, store, statement)
        yield f"`skein sql` with {name}, ms", (time.perf_counter() - began) * 1000
        yield f"`skein sql` with {name}, CPU ms", children_cpu_ms() - cpu

    began = time.perf_counter()
    with serve(skein, store) as server, server.connect() as connection:
        connection.execute("SELECT 1")
        yield "`skein serve` until its first answer, ms", (time.perf_counter() - began) * 1000
        yield "`skein serve` until its first answer, CPU ms", cpu_ms(server.pid)
        cases = ("A day's first plan", PLAN, 1), ("A later plan", PLAN, PLANS)
        for name, statement, count in *cases, ("A one-row INSERT", INSERT, 1):
            cpu = cpu_ms(server.pid)
            times = [query_ms(connection, statement) for _ in range(count)]
            yield f"{name}, ms", statistics.median(times)
            yield f"{name}, CPU ms", (cpu_ms(server.pid) - cpu) / count
        if f"segments={per_day} of" not in str(plan := connection.execute(PLAN).fetchall()):
            raise SystemExit(f"the plan does not read one day: {plan}")
        yield "Resident memory, MB", server.memory_gb("VmRSS") * 1000
    newest = max((store / "checkpoints").iterdir())
    yield "The checkpoint, kB", newest.stat().st_size / 1e3
    yield "Manifests, MB", stored_bytes(store / "manifests") / 1e6


def cpu_ms(pid: int) -> float:
    """By the clock that Linux keeps for each process."""
    return time.clock_gettime(~pid << 3 | 2) * 1000


def children_cpu_ms() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (usage.ru_utime + usage.ru_stime) * 1000


def sql(skein: str, store: Path, statement: str) -> None:
    command = [skein, "sql", "--data", str(store), "-c", statement]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def build(skein: str, store: Path, count: int, per_day: int) -> None:
    shutil.rmtree(store, ignore_errors=True)
    store.parent.mkdir(parents=True, exist_ok=True)
    sql(skein, store, CREATE)
    table_id = last_record(store)[2]["define"]["definition"]["table"]["id"]
    for first in range(0, count, SEGMENTS_PER_RECORD):
        numbers = range(first, min(count, first + SEGMENTS_PER_RECORD))
        append_record(store, [addition(table_id, *divmod(n, per_day), per_day) for n in numbers])
        sql(skein, store, "VACUUM t")


def addition(table_id: str, day: int, position: int, per_day: int) -> dict[str, Any]:
    """The action that adds a full segment, with its share of a day counted from 1970."""
    segment_id, date = uuid.uuid4(), dt.date(1970, 1, 1) + dt.timedelta(day)
    start = day * DAY_MICROS + position * (DAY_MICROS // per_day)
    ranges = [[start, start + DAY_MICROS // per_day - 1], [position, 10**9 + day], ["cart", "home"]]
    segment = {
        "id": str(segment_id),
        "path": f"data/{table_id}/{date}/{segment_id}.parquet",
        "day": str(date),
        "rows": 4_000_000,
        "bytes": 50_000_000 + position,
        "checksum": zlib.crc32(segment_id.bytes),
        "bounds": {str(n): {"range": own, "nulls": 0} for n, own in enumerate(ranges, 1)},
    }
    return {"add_segment": {"table": table_id, "segment": segment}}


def last_record(store: Path) -> list[Any]:
    return [json.loads(line) for line in max((store / "log").iterdir()).read_text().splitlines()]


def append_record(store: Path, actions: list[dict[str, Any]]) -> None:
    seal, last, *_ = last_record(store)
    header = last | {"version": last["version"] + 1, "authors": [], "undo": []}
    body = "".join(json.dumps(line) + "\n" for line in [header, *actions]).encode()
    sealed = json.dumps(seal | {"crc32": zlib.crc32(body)}).encode() + b"\n" + body
    (store / "log" / f"{header['version']:020}.jsonl").write_bytes(sealed)
