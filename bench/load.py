#!/usr/bin/env python3
"""Time the load of a wide Adobe feed against DuckDB, and a narrow query on a wide table.

    bench/run load.py [--hits 200000] [--runs 3]

Takes a few minutes and 3 GB of temporary space.
"""

import gzip
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import duckdb
from harness import argument_parser, query_ms, run, serve

START = 1_709_251_200
AGENT = "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/"
HITS_PER_FILE_WRITE = 200_000


def draw(seed: str, salt: int, values: int) -> str:
    """SQL for a number below `values` that depends on `seed`, small ones being likelier."""
    return f"(pow(hash({seed}, {salt}) % 1000003 / 1000003.0, 3) * {values})::bigint"


def feed_columns(hits: int) -> dict[str, str]:
    """300 columns as SQL over hit `i` of visit `v`. As in real feeds, most are empty."""
    time = f"{START} + i * 86400 // {hits}"
    page = draw("i", 1, 20_000)
    columns = {
        "hit_time_gmt": time,
        "date_time": f"make_timestamp(({time}) * 1000000)",
        "hitid_high": "hash(i // 1000)",
        "hitid_low": "hash(i)",
        "post_visid_high": "hash(v // 2, 1)",
        "post_visid_low": "hash(v // 2, 2)",
        "visit_num": "v % 2 + 1",
        "visit_page_num": "i // 1000 % 5 + 1",
        "visit_start_time_gmt": f"{START} + v // 1000 * 5000 * 86400 // {hits}",
        "exclude_hit": "0",
        "hit_source": "1",
        "browser": draw("v", 2, 900),
        "ip": "concat_ws('.', 10, hash(v, 3) % 256, hash(v, 4) % 256, hash(v, 5) % 256)",
        "user_agent": f"'{AGENT}' || {draw('v', 6, 3000)} || '.0.0.0 Safari/537.36'",
        "post_pagename": f"'shop:page ' || {page}",
        "post_page_url": f"'https://shop.example/catalogue/item-' || {page}",
        "visit_referrer": f"'https://www.site' || {draw('v', 7, 5000)} || '.com/search'",
        "first_hit_referrer": f"'https://www.site' || {draw('v // 2', 8, 5000)} || '.com/'",
        "post_event_list": "if(hash(i, 9) % 100 = 0, '1,100,101', '100,101')",
        "post_product_list": f"if(hash(i, 9) % 100 = 0, ';sku' || {page} || ';1;19.90;', ';;;;')",
    }
    for k in range(1, 141):
        for name, seed in ((f"post_evar{k}", "v"), (f"post_prop{k}", "i")):
            value = f"'{name[5:]} value ' || {draw(seed, 10 + k, 10 ** (k % 4 + 1))}"
            sometimes = f"if(hash({seed}, {k}) % 20 = 0, {value}, NULL)"
            columns[name] = value if k <= 20 else sometimes if k <= 40 else "NULL"
    return columns


def write_feed(folder: Path, hits: int) -> Path:
    columns = feed_columns(hits)
    folder.mkdir()
    (folder / "column_headers.tsv").write_text("\t".join(columns) + "\n")
    part, plain = folder / "01-shop_2024-03-01.tsv.gz", folder.with_suffix(".tsv")
    with gzip.open(part, "wb", compresslevel=1) as out:
        for first in range(0, hits, HITS_PER_FILE_WRITE):
            last = min(first + HITS_PER_FILE_WRITE, hits)
            rows = f"SELECT i, i // 5000 * 1000 + i % 1000 AS v FROM range({first}, {last}) r(i)"
            query = f"SELECT {', '.join(columns.values())} FROM ({rows})"
            duckdb.execute(f"COPY ({query}) TO '{plain}' (DELIMITER '\t', HEADER false, QUOTE '')")
            with plain.open("rb") as text:
                shutil.copyfileobj(text, out)
    plain.unlink()
    return part


def duckdb_load(database: Path, part: Path) -> float:
    """Read the file into a stored table, with nothing to detect, derive or sort."""
    names = (part.parent / "column_headers.tsv").read_text().split()
    types = ", ".join(f"{name}: 'VARCHAR'" for name in names)
    options = f"columns = {{{types}}}, delim = '\t', quote = '', auto_detect = false"
    began = time.perf_counter()
    with duckdb.connect(database) as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute(f"CREATE TABLE hits AS FROM read_csv('{part}', {options}); CHECKPOINT")
    return time.perf_counter() - began


def compare_loads(skein: str, work: Path, hits: int, runs: int) -> None:
    for size, repeats in ((hits, runs), (hits * 10, 1)):
        part = write_feed(work / f"feed{size}", size)
        ours = [
            run(skein, "load", "--data", work / f"s{size}-{k}", "hits", part)
            for k in range(repeats)
        ]
        theirs = [duckdb_load(work / f"d{size}-{k}", part) for k in range(repeats)]
        print(
            f"{size:,} hits, 300 columns, {part.stat().st_size / 1e6:.0f} MB gzipped:"
            f" skein {statistics.median(seconds for seconds, _ in ours):.2f} s"
            f" in {max(peak for _, peak in ours):.2f} GB,"
            f" DuckDB {statistics.median(theirs):.2f} s",
            flush=True,
        )


def compare_widths(skein: str, work: Path, rows: int) -> None:
    store, widths = work / "widths", (20, 1000)
    for width in widths:
        sparse = [f"if((i + {k}) % 20 = 0, 'v{k}', NULL) AS c{k}" for k in range(2, width)]
        columns = [f"'page ' || {draw('i', 1, 20_000)} AS page", "i % 100 AS amount", *sparse]
        file = work / f"t{width}.parquet"
        duckdb.execute(f"COPY (SELECT {', '.join(columns)} FROM range({rows}) r(i)) TO '{file}'")
        run(skein, "load", "--data", store, f"t{width}", file)
    query = "SELECT page, sum(amount) FROM t{} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10"
    first: dict[int, list[float]] = {width: [] for width in widths}
    later: dict[int, list[float]] = {width: [] for width in widths}
    for round_number in range(10):
        with serve(skein, store) as server, server.connect() as connection:
            connection.execute("SET skein.result_cache = off; SELECT count(*) FROM hits")
            for width in widths if round_number % 2 else widths[::-1]:
                first[width].append(query_ms(connection, query.format(width)))
                later[width] += [query_ms(connection, query.format(width)) for _ in range(10)]
    for label, times in (("first", first), ("later", later)):
        narrow, wide = (statistics.median(times[width]) for width in widths)
        print(
            f"two columns of {rows:,} rows, {label} query: {narrow:.1f} ms of 20 columns,"
            f" {wide:.1f} ms of 1,000, ratio {wide / narrow:.2f}"
        )


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--hits", type=int, default=200_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", choices=["load", "width"])
    args = parser.parse_args()
    duckdb.execute("SET enable_progress_bar = false")
    with tempfile.TemporaryDirectory() as work:
        if args.only != "width":
            compare_loads(args.skein, Path(work), args.hits, args.runs)
        if args.only != "load":
            compare_widths(args.skein, Path(work), args.hits * 5)


if __name__ == "__main__":
    main()
