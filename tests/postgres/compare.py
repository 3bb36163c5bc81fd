#!/usr/bin/env python3
"""Runs the same SQL on PostgreSQL and on skein, and reports where their answers differ.

Both servers are started here, on loopback, in a temporary folder. The SQL is that of
slt/postgres/, or of the files named, and analyst queries generated from a seed. An answer that
differs is a failure. So is a refusal of a listed statement that PostgreSQL answers.
"""

import argparse
import contextlib
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import psycopg
from generate import Generator

SUITE = Path(__file__).parents[2] / "slt" / "postgres"
ZONES = ["UTC", "America/New_York", "Asia/Kolkata", "Europe/Berlin"]
NUMERIC, FLOATS, TEXT, OBJECT_NAMES = 1700, (700, 701), 25, (2205, 2206)


@dataclass
class Answer:
    columns: list[tuple[str, int]]
    rows: list[tuple[str | None, ...]]
    state: str | None = None
    message: str = ""
    changed: int | None = None

    def __str__(self):
        return f"{self.state} {self.message}" if self.state else f"{self.columns} {self.rows}"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def connect(server, port, user):
    while server.poll() is None:
        with contextlib.suppress(psycopg.OperationalError):
            return psycopg.connect(host="127.0.0.1", port=port, user=user, autocommit=True)
        time.sleep(0.1)
    sys.exit(f"{server.args[0]} did not start")


@contextlib.contextmanager
def serving(command, port, role, **options):
    with (
        subprocess.Popen(command, stderr=subprocess.DEVNULL, **options) as server,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(server.terminate)
        yield stack.enter_context(connect(server, port, role))


def postgres(programs, folder):
    # PostgreSQL refuses to run as root.
    account = {"user": "nobody", "cwd": folder} if os.geteuid() == 0 else {}
    if account:
        shutil.chown(folder, "nobody")
    data, port = folder / "postgres", free_port()
    init = [programs / "initdb", "-D", data, "-U", "postgres", "--locale=C.utf8", "--no-sync"]
    subprocess.run(init, check=True, capture_output=True, **account)
    settings = ["-h", "127.0.0.1", "-p", str(port), "-k", "", "-F", "-c", "jit=off"]
    return serving([programs / "postgres", "-D", data, *settings], port, "postgres", **account)


def skein(program, folder):
    port = free_port()
    command = [program, "serve", "--data", folder / "skein", "--listen", f"127.0.0.1:{port}"]
    return serving(command, port, "skein")


def ask(connection, sql):
    result = connection.pgconn.exec_(sql.encode())
    if result.status == psycopg.pq.ExecStatus.FATAL_ERROR:
        state = result.error_field(psycopg.pq.DiagnosticField.SQLSTATE)
        if state is None:
            sys.exit(f"the connection was lost at: {sql}")
        return Answer([], [], state.decode(), result.get_error_message().splitlines()[0])
    fields = range(result.nfields)
    columns = [(result.fname(i).decode(), result.ftype(i)) for i in fields]
    cells = [[result.get_value(row, i) for i in fields] for row in range(result.ntuples)]
    rows = [tuple(c if c is None else c.decode() for c in row) for row in cells]
    return Answer(columns, rows, changed=result.command_tuples)


def same_value(expected, found, type_oid):
    """Numerics are compared as numbers, and floats to 12 digits, since sums vary with order."""
    if expected is None or found is None or expected == found:
        return expected == found
    if type_oid == NUMERIC:
        return Decimal(expected) == Decimal(found)
    if type_oid in FLOATS:
        digits = 1e-5 if type_oid == FLOATS[0] else 1e-12
        return abs(float(expected) - float(found)) <= digits * max(abs(float(expected)), 1)
    return False


def in_order(answer, sql):
    """The rows, sorted unless the statement's own last clause sorts them."""
    outer = sql
    while (flat := re.sub(r"\([^()]*\)", "", outer)) != outer:
        outer = flat
    if "order by" in outer.lower():
        return answer.rows
    is_number = [oid == NUMERIC or oid in FLOATS for _, oid in answer.columns]

    def key(row):
        cells = zip(row, is_number, strict=True)
        return [(c is None, f"{float(c) + 0:.9e}" if c and n else c or "") for c, n in cells]

    return sorted(answer.rows, key=key)


def verdict(sql, expected, found):
    if expected.state and found.state:
        return "same error" if expected.state == found.state else "other error"
    if expected.state or found.state:
        return "refused" if found.state else "accepted"
    columns = [(name, TEXT if oid in OBJECT_NAMES else oid) for name, oid in expected.columns]
    if columns != found.columns or len(expected.rows) != len(found.rows):
        return "DIFFERENT"
    for a, b in zip(in_order(expected, sql), in_order(found, sql), strict=True):
        if not all(map(same_value, a, b, (oid for _, oid in columns))):
            expected.rows, found.rows = [a], [b]
            return "DIFFERENT"
    return "same"


def statements(path):
    """The SQL of a sqllogictest file, or of a .sql file whose statements end their lines."""
    if path.suffix == ".sql":
        yield from filter(str.strip, path.read_text().split(";\n"))
        return
    for record in path.read_text().split("\n\n"):
        lines = [line for line in record.splitlines() if not line.startswith("#")]
        match lines and lines[0].split():
            case ["include", name]:
                yield from statements(path.parent / name)
            case ["statement" | "query", *_]:
                yield "\n".join(lines[1:]).split("\n----")[0]


def compare(connections, queries, shown):
    verdicts = Counter()
    for sql in queries:
        expected, found = (ask(connection, sql) for connection in connections)
        outcome = verdict(sql, expected, found)
        verdicts[outcome] += 1
        if outcome in shown:
            print(f"{outcome}: {sql}")
            print(f"  postgres: {str(expected)[:600]}\n  skein:    {str(found)[:600]}")
    return verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=sorted(SUITE.glob("*.slt")))
    parser.add_argument("--skein", default=os.environ.get("SKEIN", "target/debug/skein"))
    parser.add_argument("--postgres", type=Path, default=Path("/usr/lib/postgresql/15/bin"))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=400, help="generated queries")
    parser.add_argument("--verbose", action="store_true", help="also show what is not a failure")
    args = parser.parse_args()
    if not shutil.which(args.postgres / "initdb"):
        sys.exit(f"this check needs PostgreSQL 15, which is not in {args.postgres}: see --postgres")
    if not args.files:
        sys.exit(f"there are no .slt files in {SUITE}")

    extra = {"refused", "accepted", "other error"} if args.verbose else set()
    generator = Generator(args.seed)
    with (
        tempfile.TemporaryDirectory() as folder,
        postgres(args.postgres, Path(folder)) as theirs,
        skein(args.skein, Path(folder)) as ours,
    ):
        for connection in (theirs, ours):
            for sql in Generator(0).tables(partitioned=connection is ours):
                connection.execute(sql)
        listed = ["SET TIME ZONE 'UTC'", *(sql for f in args.files for sql in statements(f))]
        listed = compare((theirs, ours), listed, {"DIFFERENT", "refused"} | extra)
        compare((theirs, ours), ["RESET search_path"], set())
        generated = Counter()
        for zone in ZONES:
            queries = [generator.query() for _ in range(args.count // len(ZONES))]
            queries.insert(0, f"SET TIME ZONE '{zone}'")
            generated += compare((theirs, ours), queries, {"DIFFERENT"} | extra)
    print(f"listed: {dict(listed)}\ngenerated: {dict(generated)}")
    return bool(listed["DIFFERENT"] or listed["refused"] or generated["DIFFERENT"])


if __name__ == "__main__":
    sys.exit(main())
