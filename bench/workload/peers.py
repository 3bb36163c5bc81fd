"""DuckDB and ClickHouse in this process, each holding the generated data in its own storage.

Both are set up to be fast: derived columns are computed at load, visitor ids are integers, and
rows are sorted by visit.
"""

import functools
import json
import sys
from collections.abc import Callable
from pathlib import Path

import duckdb
from chdb import session
from harness import Rows, milliseconds

from .queries import TEN_MINUTES

DOMAIN = r"CREATE OR REPLACE MACRO domain(u) AS regexp_extract(u, '([^./]+\.(co\.uk|[a-z]+))/', 1)"
DUCKDB_TABLES = {
    "hits": """
SELECT ts::date AS day, ts, post_pagename, user_agent, visit_referrer,
       post_visid_high::ubigint AS post_visid_high, post_visid_low::ubigint AS post_visid_low,
       visit_num::int AS visit_num, post_purchaseid, post_product_list, first_hit_referrer,
       CASE WHEN user_agent LIKE '%Edg/%' THEN 'Edge'
            WHEN user_agent LIKE '%Chrome/%' THEN 'Chrome'
            WHEN user_agent LIKE '%Firefox/%' THEN 'Firefox' ELSE 'Safari' END AS browser,
       domain(visit_referrer) AS referrer_domain,
       domain(first_hit_referrer) AS first_referrer_domain,
       CASE WHEN post_purchaseid <> '' THEN list_sum([
            split_part(item, ';', 4)::decimal(18, 4)
            FOR item IN string_split(post_product_list, ',')
       ])::decimal(18, 4) END AS revenue
FROM (SELECT *, make_timestamp(hit_time_gmt::bigint * 1000000) AS ts
      FROM '{folder}/hits/*/*.parquet')
ORDER BY day, post_visid_high, post_visid_low, visit_num, ts""",
    "metrics": """
SELECT ts::timestamp AS ts, metric, tags->>'dc' AS dc, tags->>'host' AS host, tags->>'cpu' AS cpu,
       value
FROM '{folder}/metrics/*.parquet' ORDER BY ts::date, metric, dc, host, cpu, ts""",
}
CLICKHOUSE_TABLES = {
    "hits": """
(day Date, ts DateTime('UTC'), post_pagename LowCardinality(String),
 user_agent LowCardinality(String), visit_referrer String, post_visid_high UInt64,
 post_visid_low UInt64, visit_num UInt32, post_purchaseid String, post_product_list String,
 first_hit_referrer String, browser LowCardinality(String), referrer_domain LowCardinality(String),
 first_referrer_domain LowCardinality(String), revenue Nullable(Decimal(18, 4)))
ENGINE MergeTree PARTITION BY toDate(ts)
ORDER BY (post_visid_high, post_visid_low, visit_num, ts)""",
    "metrics": """
(ts DateTime('UTC'), metric LowCardinality(String), dc LowCardinality(String),
 host LowCardinality(String), cpu LowCardinality(String), value Float64)
ENGINE MergeTree PARTITION BY toDate(ts) ORDER BY (metric, dc, host, cpu, ts)""",
}


class Peers:
    """Their tables are built on first use. Deleting peer.json builds and times them again."""

    def __init__(self, folder: Path) -> None:
        self._duckdb_file = folder / "peer.duckdb"
        self._duckdb = self._open_duckdb()
        self._clickhouse = session.Session(str(folder / "peer.clickhouse"))
        self.clickhouse(
            "CREATE DATABASE IF NOT EXISTS peer; USE peer; SET session_timezone = 'UTC'"
        )
        if not (built := folder / "peer.json").exists():
            print("loading DuckDB and ClickHouse", file=sys.stderr)
            built.write_text(json.dumps({name: self._load(folder, name) for name in DUCKDB_TABLES}))
        self.duckdb_load_seconds: dict[str, float] = json.loads(built.read_text())

    @property
    def by_name(self) -> dict[str, Callable[[str], object]]:
        return {"DuckDB": self.duckdb, "ClickHouse": self.clickhouse}

    def reopen_duckdb(self) -> None:
        """Drop all that DuckDB holds in memory."""
        self._duckdb.close()
        self._duckdb = self._open_duckdb()

    def _open_duckdb(self) -> duckdb.DuckDBPyConnection:
        connection = duckdb.connect(self._duckdb_file)
        return connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")

    def duckdb(self, sql: str) -> Rows:
        sql = sql.replace(TEN_MINUTES, "time_bucket(INTERVAL 10 MINUTE, ts)")
        return self._duckdb.execute(sql).fetchall()

    def clickhouse(self, sql: str) -> bytes:
        """The answer as CSV."""
        sql = sql.replace(TEN_MINUTES, "toStartOfTenMinutes(ts)")
        return self._clickhouse.query(sql, "CSV").bytes()

    def clickhouse_stored_bytes(self) -> int:
        parts = "system.parts WHERE active AND database = 'peer'"
        return int(self.clickhouse(f"SELECT sum(bytes_on_disk) FROM {parts}"))

    def _load(self, folder: Path, table: str) -> float:
        """Load DuckDB from the input and ClickHouse from DuckDB. Return DuckDB's seconds."""
        self.duckdb(DOMAIN)
        select = DUCKDB_TABLES[table].format(folder=folder)
        create = f"CREATE OR REPLACE TABLE {table} AS {select}; CHECKPOINT"
        seconds = milliseconds(functools.partial(self.duckdb, create)) / 1000
        export = folder / f"peer.{table}.parquet"
        self.duckdb(f"COPY {table} TO '{export}'")
        self.clickhouse(f"CREATE OR REPLACE TABLE {table} {CLICKHOUSE_TABLES[table]}")
        self.clickhouse(f"INSERT INTO {table} SELECT * FROM file('{export}')")
        self.clickhouse(f"OPTIMIZE TABLE {table} FINAL")
        export.unlink()
        return seconds
