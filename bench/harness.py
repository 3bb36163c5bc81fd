"""What the benchmarks share: a server to ask, a command to run, and a clock."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psycopg


@dataclass
class Server:
    url: str
    pid: int

    def connect(self) -> psycopg.Connection:
        return psycopg.connect(self.url, autocommit=True)


@contextlib.contextmanager
def serve(skein: str, store: Path | str, *flags: str) -> Iterator[Server]:
    """Run `skein serve` on a free port."""
    command = [skein, "serve", "--data", str(store), "--listen", "127.0.0.1:0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            address = process.stdout.readline().split()[-1]
            yield Server(f"postgresql://skein@{address}/skein", process.pid)
        finally:
            process.terminate()


def run(*command: str | Path) -> tuple[float, float]:
    """Return the seconds that a command takes, and its peak of resident memory in GB."""
    began = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=sys.stderr).pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9


def milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def query_ms(connection: psycopg.Connection, sql: str) -> float:
    """The time of a statement through the wire, its rows fetched."""

    def ask() -> None:
        cursor = connection.execute(sql.encode(), prepare=False)
        if cursor.description:
            cursor.fetchall()

    return milliseconds(ask)
