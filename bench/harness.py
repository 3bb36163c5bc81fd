"""What the benchmarks share: their command line, starting servers, and timing."""

import argparse
import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg

POSTGRES = Path(os.environ.get("POSTGRES_BIN", "/usr/lib/postgresql/15/bin"))

Rows = list[tuple[Any, ...]]


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    """A parser that has the option `--skein`."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--skein",
        type=_program,
        default=os.environ.get("SKEIN") or "target/release/skein",
        help="the binary ($SKEIN, or else target/release/skein)",
    )
    return parser


def _program(name: str) -> str:
    require(name)
    return name


def require(*programs: str) -> None:
    for program in programs:
        if not shutil.which(program):
            raise SystemExit(f"this benchmark needs the program {program}, which was not found")


@dataclass
class Server:
    url: str
    pid: int

    def connect(self) -> psycopg.Connection:
        return psycopg.connect(self.url, autocommit=True)

    def memory_gb(self, field: str) -> float:
        """A field of the process's status, such as VmRSS. Linux only."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e9


@contextlib.contextmanager
def listen(*command: str | Path) -> Iterator[tuple[str, int]]:
    """Run a command of skein's on a free port, and give its address and process id."""
    command += ("--listen", "127.0.0.1:0")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            if not (first_line := process.stdout.readline()):
                raise SystemExit(f"failed: {' '.join(map(str, command))}")
            yield first_line.split()[-1], process.pid
        finally:
            process.terminate()


@contextlib.contextmanager
def serve(skein: str, store: Path | str, *flags: str) -> Iterator[Server]:
    with listen(skein, "serve", "--data", store, *flags) as (address, pid):
        yield Server(f"postgresql://skein@{address}/skein", pid)


@contextlib.contextmanager
def cluster(
    skein: str, store: Path, workers: int, *flags: str
) -> Iterator[tuple[psycopg.Connection, list[int]]]:
    """A connection to a front end with so many workers, and the process ids: the front end's first."""
    with contextlib.ExitStack() as stack:
        command: tuple[str | Path, ...] = skein, "worker", "--data", store, *flags
        pids = dict(stack.enter_context(listen(*command)) for _ in range(workers))
        listed = ["--workers", ",".join(pids)] if pids else []
        front = stack.enter_context(serve(skein, store, *flags, *listed))
        yield stack.enter_context(front.connect()), [front.pid, *pids.values()]


def processor_ms(pid: int) -> float:
    """The processor time that a process has used. Linux only."""
    user, system = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) * 1000 / os.sysconf("SC_CLK_TCK")


def counted(connection: psycopg.Connection, sql: str, *names: str) -> list[int]:
    """Run a query, and give the sums of some counters in its `EXPLAIN ANALYZE`."""
    plan = str(connection.execute(f"EXPLAIN ANALYZE {sql}".encode()).fetchall())
    return [sum(map(int, re.findall(rf"\b{name}=(\d+)", plan))) for name in names]


@contextlib.contextmanager
def postgres(*settings: str) -> Iterator[Server]:
    """Run a temporary PostgreSQL on a free port, with default settings but for each `name=value`."""
    require(f"{POSTGRES}/initdb")
    with tempfile.TemporaryDirectory() as folder:
        account: dict[str, Any] = {"cwd": folder}
        # PostgreSQL refuses to run as root.
        if os.geteuid() == 0:
            account["user"] = "nobody"
            shutil.chown(folder, "nobody")
        init = [f"{POSTGRES}/initdb", "-D", "data", "-U", "postgres", "--locale=C.utf8"]
        subprocess.run(
            init, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **account
        )
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        command = [f"{POSTGRES}/postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port)]
        command += ["-k", "", "--timezone=UTC", *(f"--{setting}" for setting in settings)]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, **account) as process:
            try:
                server = Server(f"postgresql://postgres@127.0.0.1:{port}/postgres", process.pid)
                while not _is_ready(server):
                    if process.poll() is not None:
                        raise SystemExit(f"failed: {' '.join(command)}")
                    time.sleep(0.05)
                yield server
            finally:
                process.send_signal(signal.SIGINT)


def _is_ready(server: Server) -> bool:
    try:
        server.connect().close()
    except psycopg.OperationalError:
        return False
    return True


def run(*command: str | Path) -> tuple[float, float]:
    """Return the seconds that a command takes, and its peak of resident memory in GB."""
    began = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=sys.stderr).pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9


def stored_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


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
