#!/usr/bin/env python3
"""The nightly job of docs/changing-data.md, against DuckDB under the same memory limit.

    bench/run merge.py [--rows 50000000] [--memory-limit 2GB] [--dir DIR]

One MERGE reprices every row of a catalogue, adds counts to a tenth, deletes a hundredth and inserts
another. Each engine runs it as a process of its own on a fresh copy of its store, to a durable end.
DuckDB's table has no key, which spares it an index; it is also timed writing the table anew.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
from harness import argument_parser, run

MANUAL = Path(__file__).parents[1] / "docs" / "changing-data.md"

ITEMS = """
SELECT id, 'item ' || (hash(id, 'title') % 1000000000) AS title,
       ((100 + hash(id, 'price') % 99900) / 100)::decimal(10, 2) AS price
FROM range({0}, {1}) AS ids (id)
"""
# One key in so many, in no order.
CHOSEN = "FROM range({0}) AS ids (id) WHERE hash(id, '{1}') % {2} = 0 ORDER BY hash(id)"

DUCKDB = """
import sys, duckdb
with duckdb.connect(sys.argv[1], config={"memory_limit": sys.argv[2]}) as database:
    database.execute("SET enable_progress_bar = false")
    database.execute(sys.argv[3])
    database.execute("CHECKPOINT")
"""
REWRITE = """
CREATE OR REPLACE TABLE catalogue AS
SELECT coalesce(c.id, s.id) AS id, coalesce(c.title, s.title) AS title,
       coalesce(c.price * 1.02, s.price)::decimal(10, 2) AS price,
       coalesce(c.sold, 0) + coalesce(s.sold, 0) AS sold
FROM catalogue AS c FULL JOIN {source} AS s ON c.id = s.id
WHERE s.gone IS NULL AND coalesce(c.title, s.title) IS NOT NULL
"""
# Each value is weighted by its key, so that one in the wrong row shows.
DIGEST = """
SELECT count(*), sum(id), sum(price * (1 + id % 997)), sum(sold * (1 + id % 991)),
       sum(substr(title, 6)::bigint % 10007 * (1 + id % 983))
FROM catalogue
"""


def documented(verb: str) -> str:
    """The manual's first statement that begins with `verb`."""
    found = re.search(rf"^{verb}.*?;$", MANUAL.read_text(), re.MULTILINE | re.DOTALL)
    assert found
    return found[0]


def prepare(folder: Path, rows: int, skein: str) -> None:
    """Make the three inputs and each engine's store, unless an earlier run has."""
    if (folder / "ready").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    inputs = {
        "sales": "SELECT id, 1 + hash(id) % 20 AS sold " + CHOSEN.format(rows, "sales", 10),
        "withdrawn": "SELECT id " + CHOSEN.format(rows, "withdrawn", 100),
        "new": ITEMS.format(rows, rows + rows // 100),
    }
    items = folder / "catalogue.parquet"
    with duckdb.connect(folder / "catalogue.duckdb") as database:
        database.execute("SET enable_progress_bar = false")
        for name, query in inputs.items():
            database.execute(f"COPY ({query}) TO '{folder / name}.tsv.gz' (DELIMITER '\t')")
        all_items = f"SELECT *, (hash(id) % 500)::bigint AS sold FROM ({ITEMS.format(0, rows)})"
        database.execute(f"CREATE TABLE catalogue AS {all_items}")
        database.execute(f"COPY catalogue TO '{items}'")
    run(skein, "sql", "--data", folder / "store", "-c", documented("CREATE TABLE catalogue"))
    run(skein, "load", "--data", folder / "store", "catalogue", items)
    items.unlink()
    (folder / "ready").touch()


def in_duckdb(job: str) -> str:
    def read_csv(call: re.Match[str]) -> str:
        columns = re.findall(r"(\w+) (\w+(?:\(.*?\))?)", call[2])
        return f"read_csv({call[1]}, delim = '\t', header = true, columns = {dict(columns)})"

    return re.sub(r"read_file\(('.*?'), columns => '(.*?)'\)", read_csv, job)


def time_skein(args: argparse.Namespace, folder: Path, job: str) -> tuple[float, float, str]:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        store = shutil.copytree(folder / "store", Path(scratch) / "store")
        sql = [args.skein, "sql", "--data", str(store), "--memory-limit", args.memory_limit]
        subprocess.run(["sync"], check=True)
        seconds, peak = run(*sql, "-c", job)
        digest = subprocess.check_output([*sql, "--csv", "-c", DIGEST], text=True)
    return seconds, peak, digest.splitlines()[-1]


def time_duckdb(args: argparse.Namespace, folder: Path, job: str) -> tuple[float, float, str]:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        copy = shutil.copy(folder / "catalogue.duckdb", Path(scratch) / "copy.duckdb")
        subprocess.run(["sync"], check=True)
        seconds, peak = run(sys.executable, "-c", DUCKDB, copy, args.memory_limit, job)
        with duckdb.connect(copy, read_only=True) as database:
            [digest] = database.execute(DIGEST).fetchall()
    return seconds, peak, ",".join(map(str, digest))


def compare(args: argparse.Namespace, folder: Path) -> None:
    prepare(folder, args.rows, args.skein)
    job = documented("MERGE INTO catalogue").replace("read_file('", f"read_file('{folder}/")
    ours, peak, expected = time_skein(args, folder, job)
    print(f"{args.rows:,} rows under {args.memory_limit}, DuckDB {duckdb.__version__}")
    print(f"skein MERGE: {ours:.1f} s, {peak:.2f} GB resident", flush=True)
    merge = in_duckdb(job)
    source = merge[merge.index("USING (") + len("USING ") : merge.index(" AS s ON")]
    for name, sql in ("MERGE", merge), ("rewrite", REWRITE.format(source=source)):
        theirs, peak, found = time_duckdb(args, folder, sql)
        print(
            f"DuckDB {name}: {theirs:.1f} s, {peak:.2f} GB resident;"
            f" skein takes {ours / theirs:.2f} times that",
            flush=True,
        )
        if found != expected:
            raise SystemExit(f"the results differ: skein has {expected}, DuckDB {found}")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--memory-limit", default="2GB")
    parser.add_argument("--dir", type=Path, help="keeps the generated data for later runs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        compare(args, (args.dir or Path(temporary)).resolve() / f"merge-{args.rows}")


if __name__ == "__main__":
    main()
