"""A million rows of hits to psql, from skein and from PostgreSQL."""

import os
import statistics
import subprocess

from harness import postgres, run, serve
from tables import table
from workload.dataset import Dataset

ROWS = 1_000_000
COLUMNS = {
    "ts": "timestamptz",
    "post_pagename": "text",
    "user_agent": "text",
    "visit_referrer": "text",
    "visit_num": "bigint",
    "revenue": "numeric(18, 4)",
}
STATEMENTS = {"SELECT": "SELECT * FROM sample", "COPY TO STDOUT": "COPY sample TO STDOUT"}


def report(data: Dataset) -> None:
    sample, names = data.folder / "sample.csv", ", ".join(COLUMNS)
    count = round(ROWS * data.size)
    data.peers.duckdb(f"COPY (SELECT {names} FROM hits LIMIT {count}) TO '{sample}'")
    columns = ", ".join(f"{name} {kind}" for name, kind in COLUMNS.items())
    fill = [
        "-cDROP TABLE IF EXISTS sample",
        f"-cCREATE TABLE sample ({columns})",
        f"-c\\copy sample FROM '{sample}' CSV HEADER",
        "-cVACUUM sample",
    ]
    with serve(data.skein, data.folder / "sample") as ours, postgres() as theirs:
        for server in ours, theirs:
            subprocess.run(["psql", "-Xq", "-vON_ERROR_STOP=1", server.url, *fill], check=True)
        rows = []
        for label, sql in STATEMENTS.items():
            rounds = [[fetch_ms(server.url, sql) for server in (theirs, ours)] for _ in range(7)]
            rows.append([label, *map(statistics.median, zip(*rounds, strict=True))])
    table([f"{count:,} rows, ms", "PostgreSQL", "skein"], rows)


def fetch_ms(url: str, sql: str) -> float:
    return run("psql", "-XqAt", url, "-o", os.devnull, "-c", sql)[0] * 1000
