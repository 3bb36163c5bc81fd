"""A folder that defines some tables and a dashboard on them, and the engines that hold them.

generate.sql    DuckDB views with the rows, one for each table; `{size}` is a factor on their number,
                and `{days}` the days that they may be spread over
skein.sql       the tables as a user would declare them; the first has the time column `ts`
clickhouse.sql  the same as ClickHouse does best
queries.sql     each after a line `-- name:`, and perhaps ClickHouse's own form after `-- clickhouse:`

In a query, `{range}` is a condition on `ts`, `{until}` its end and `{visitor}` a value of the view
`sampled`, another at each step.
"""

import contextlib
import datetime as dt
import functools
import json
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import psycopg
from chdb import session
from harness import milliseconds, run

CLICKHOUSE_SETTINGS = "session_timezone = 'UTC', join_use_nulls = 1, group_by_use_nulls = 1"


class Workload:
    """The data and the peers' tables are built once. Deleting built.json builds them again."""

    def __init__(
        self, name: str, work: Path, size: float, memory_limit: str | None, days: int = 14
    ) -> None:
        self.source = Path(name) if "/" in name else Path(__file__).with_name(name)
        self.folder = work / f"{self.source.name}-{size:g}-{days}"
        self.memory_limit = memory_limit
        self.peers = ["duckdb"] if memory_limit else ["duckdb", "clickhouse"]
        self.tables: list[str] = re.findall(r"CREATE TABLE (\w+)", self._text("skein"))
        blocks = (block.split("\n", 1) for block in self._text("queries").split("-- name: ")[1:])
        self.queries = {name: text.strip().rstrip(";") for name, text in blocks}

        self.folder.mkdir(parents=True, exist_ok=True)
        record = self.folder / "built.json"
        self.built: dict[str, Any] = json.loads(record.read_text()) if record.exists() else {}
        if "duckdb_seconds" not in self.built:
            self._generate(size, days)
        if "clickhouse" in self.peers and "clickhouse_bytes" not in self.built:
            self._load_clickhouse()
        record.write_text(json.dumps(self.built))

    @contextlib.contextmanager
    def open(self, peer: str) -> Iterator[Callable[[str], Any]]:
        """A function that asks the peer. ClickHouse answers with CSV."""
        if peer == "duckdb":
            with duckdb.connect(self.folder / "peer.duckdb") as duck:
                duck.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                if self.memory_limit:
                    duck.execute("SET memory_limit = ?", [self.memory_limit])
                yield lambda sql: duck.execute(sql).fetchall()
            return
        with contextlib.closing(session.Session(str(self.folder / "peer.clickhouse"))) as click:
            click.query(f"CREATE DATABASE IF NOT EXISTS peer; USE peer; SET {CLICKHOUSE_SETTINGS}")
            yield lambda sql: click.query(sql, "CSV").bytes()

    def span(self) -> tuple[dt.datetime, dt.datetime]:
        """From the morning of the first day to the afternoon of the last."""
        with self.open("duckdb") as ask:
            [(first, last)] = ask(f"SELECT min(ts)::date, max(ts)::date FROM {self.tables[0]}")
        return dt.datetime.combine(first, dt.time(9, 30)), dt.datetime.combine(
            last, dt.time(15, 10)
        )

    def statements(
        self, name: str, peer: str, ranges: list[tuple[dt.datetime, dt.datetime]]
    ) -> list[str]:
        own = re.match(r"-- clickhouse: (.*)\n", text := self.queries[name])
        if own:
            text = own[1] if peer == "clickhouse" else text[own.end() :]
        return [
            text.format(
                range=f"ts >= '{since}' AND ts < '{until}'",
                until=f"timestamp '{until}'",
                visitor=visitor,
            )
            for (since, until), visitor in zip(ranges, self.built["sampled"], strict=False)
        ]

    def load(self, skein: str, store: Path, until: dt.datetime | None) -> float:
        """Load a new store, with the first table only up to `until`. Return the seconds."""
        run(skein, "sql", "--data", store, "-c", self._text("skein"))
        files = {name: self._file(name) for name in self.tables}
        with tempfile.TemporaryDirectory() as scratch:
            if until:
                earlier = f"FROM '{files[self.tables[0]]}' WHERE ts < '{until}+00'"
                files[self.tables[0]] = Path(scratch, "earlier.parquet")
                duckdb.execute(f"COPY ({earlier}) TO '{scratch}/earlier.parquet'")
            return sum(run(skein, "load", "--data", store, *own)[0] for own in files.items())

    def append(self, to: psycopg.Connection, since: dt.datetime, until: dt.datetime) -> None:
        """Commit the first table's rows in a range."""
        rows = f"FROM '{self._file(self.tables[0])}' WHERE ts >= '{since}+00' AND ts < '{until}+00'"
        with tempfile.TemporaryDirectory() as scratch:
            duckdb.execute(f"COPY ({rows}) TO '{scratch}/rows.csv' (HEADER false)")
            with to.cursor().copy(
                f"COPY {self.tables[0]} FROM STDIN (FORMAT csv)".encode()
            ) as copy:
                copy.write(Path(scratch, "rows.csv").read_bytes())

    def _text(self, name: str) -> str:
        return (self.source / f"{name}.sql").read_text()

    def _file(self, table: str) -> Path:
        return self.folder / f"{table}.parquet"

    def _generate(self, size: float, days: int) -> None:
        print(f"generating data in {self.folder}", file=sys.stderr)
        with duckdb.connect() as duck:
            duck.execute(f"SET memory_limit = '4GB'; SET temp_directory = '{self.folder}/spill'")
            duck.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            views = self._text("generate").replace("{size}", str(size))
            duck.execute(views.replace("{days}", str(days)))
            for name in self.tables:
                duck.execute(f"COPY (FROM {name}) TO '{self._file(name)}' (COMPRESSION zstd)")
            self.built["sampled"] = [value for (value,) in duck.sql("FROM sampled").fetchall()]
        with self.open("duckdb") as ask:
            loads = []
            for name in self.tables:
                # Without a zone, DuckDB's functions of time are several times faster.
                plain = "REPLACE (ts::timestamp AS ts)" if name == self.tables[0] else ""
                rows = f"SELECT * {plain} FROM '{self._file(name)}'"
                loads.append(f"CREATE OR REPLACE TABLE {name} AS {rows}; CHECKPOINT")
            seconds = milliseconds(functools.partial(ask, ";".join(loads))) / 1000
        self.built["duckdb_seconds"] = seconds

    def _load_clickhouse(self) -> None:
        with self.open("clickhouse") as ask:
            ask(self._text("clickhouse"))
            for name in self.tables:
                ask(f"INSERT INTO {name} SELECT * FROM file('{self._file(name)}')")
                ask(f"OPTIMIZE TABLE {name} FINAL")
            parts = "system.parts WHERE active AND database = 'peer'"
            self.built["clickhouse_bytes"] = int(ask(f"SELECT sum(bytes_on_disk) FROM {parts}"))
