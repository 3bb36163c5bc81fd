"""Writes the input: web hits and metric points. The same arguments always give the same rows.

hits/YYYY-MM-DD/part-0.parquet   ten text columns of an Adobe feed, in arrival order
metrics/YYYY-MM-DD.parquet       ts, metric, tags (JSON text), value

All values come from one random stream, so reordering its draws changes the data that the
published figures were measured on.
"""

import datetime as dt
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

SEED = 1
# In UTC, like every time in the benchmark.
FIRST_DAY = dt.datetime(2014, 8, 14)
FIRST_SECOND = int(FIRST_DAY.replace(tzinfo=dt.UTC).timestamp())
DAY = 86_400
HITS_PER_VISIT = 8
DATA_CENTRES = 5
CHROME = "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome"
AGENTS = [
    CHROME + "/{major}.0.{build}.0 Safari/537.36",
    (
        "Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) AppleWebKit/605.1.15 (KHTML, like Gecko)"
        " Version/17.{major}.{build} Safari/605.1.15"
    ),
    "Mozilla/5.0 (X11; Linux x86_64; rv:{major}.{build}) Gecko/20100101 Firefox/{major}.{build}",
    CHROME + "/{major}.0.0.0 Safari/537.36 Edg/{major}.0.{build}.0",
]
TOP_REFERRERS = [
    "www.google.com",
    "m.facebook.com",
    "www.bing.com",
    "t.co",
    "news.bbc.co.uk",
    "www.google.de",
]


def generate(folder: Path, days: int, hits_per_day: int, metric_days: int, hosts: int) -> None:
    rng = np.random.default_rng(SEED)
    for day, table in enumerate(hits(rng, days, hits_per_day)):
        write(table, folder / "hits" / date(day) / "part-0.parquet")
    for day, table in enumerate(metrics(rng, metric_days, hosts)):
        write(table, folder / "metrics" / f"{date(day)}.parquet")


def hits(rng: np.random.Generator, days: int, per_day: int) -> Iterator[pa.Table]:
    """A table for each day. Visitors return, and visits run over midnight."""
    visits = days * per_day // HITS_PER_VISIT
    visitors = visits // 3
    high, low = (text(rng.integers(1, 2**64, visitors, dtype=np.uint64)) for _ in range(2))
    agents = pa.array([AGENTS[k % 7 % 4].format(major=100 + k % 31, build=k) for k in range(4_000)])
    agent, first_referrer = zipf(rng, len(agents), visitors), referrers(rng, visitors)
    pages = pa.array([f"shop:section {k % 40}:page {k}" for k in range(50_000)])

    visitor = np.sort(rng.integers(0, visitors, visits))
    start = rng.integers(0, days * DAY, visits)
    start = start[np.lexsort((start, visitor))]
    visit_num = np.arange(visits) - np.searchsorted(visitor, visitor) + 1
    referrer = referrers(rng, visits)

    visit = np.repeat(np.arange(visits), rng.geometric(1 / HITS_PER_VISIT, visits))
    elapsed = np.cumsum(rng.integers(0, 120, len(visit)))
    second = start[visit] + elapsed - elapsed[np.searchsorted(visit, visit)]

    for day in range(days):
        rows = np.flatnonzero(second // DAY == day)
        rows = rows[np.argsort(second[rows], kind="stable")]
        size, row_visit = len(rows), visit[rows]
        row_visitor = visitor[row_visit]
        bought = rng.random(size) < 0.01
        product_list = join(products(rng, size), ",", products(rng, size))
        unnamed = rng.random(size) < 0.5
        yield pa.table(
            {
                "post_pagename": pc.if_else(unnamed, "", pages.take(zipf(rng, len(pages), size))),
                "user_agent": agents.take(agent[row_visitor]),
                "visit_referrer": referrer.take(row_visit),
                "post_visid_high": high.take(row_visitor),
                "post_visid_low": low.take(row_visitor),
                "visit_num": text(visit_num[row_visit]),
                "hit_time_gmt": text(second[rows] + FIRST_SECOND),
                "post_purchaseid": pc.if_else(bought, join("order", text(rows)), ""),
                "post_product_list": pc.if_else(bought, product_list, ""),
                "first_hit_referrer": first_referrer.take(row_visitor),
            }
        )


def referrers(rng: np.random.Generator, size: int) -> pa.Array:
    """Referrer URLs: 5,000 sites, a long tail of paths, a quarter of them empty."""
    suffixes = ["com", "org", "de", "co.uk"]
    sites = pa.array(TOP_REFERRERS + [f"www.site{k}.{suffixes[k % 4]}" for k in range(5_000)])
    site = sites.take(zipf(rng, len(sites), size))
    urls = join("https://", site, "/r?q=", text(zipf(rng, 20_000, size)))
    return pc.if_else(rng.random(size) < 0.25, "", urls)


def products(rng: np.random.Generator, size: int) -> pa.Array:
    """Entries of a product list, each one unit at a price."""
    sku, price = zipf(rng, 9_000, size), rng.integers(1, 300, size)
    return join(";sku", text(sku), ";1;", text(price), ".25;")


def metrics(rng: np.random.Generator, days: int, hosts: int) -> Iterator[pa.Table]:
    """A table for each day: two metrics of four CPUs a host, with a point every 10 seconds."""
    cpus = [
        json.dumps({"cpu": str(cpu), "dc": f"dc{host % DATA_CENTRES}", "host": f"web{host:03}"})
        for host in range(hosts)
        for cpu in range(4)
    ]
    tags = pa.array(cpus * 2)
    names = pa.array(["proc.stat.cpu"] * len(cpus) + ["proc.stat.iowait"] * len(cpus))
    ticks = np.arange(0, DAY, 10)
    series = np.tile(np.arange(len(tags)), len(ticks))
    for day in range(days):
        seconds = np.repeat(ticks, len(tags)) + day * DAY + FIRST_SECOND
        walk = np.cumsum(rng.normal(0, 0.5, (len(ticks), len(tags))), axis=0)
        yield pa.table(
            {
                "ts": pa.array(seconds * 1_000_000, pa.timestamp("us", "UTC")),
                "metric": names.take(series),
                "tags": tags.take(series),
                "value": np.round(np.abs(walk + 40), 2).ravel(),
            }
        )


def zipf(rng: np.random.Generator, values: int, size: int) -> np.ndarray:
    """Draw indexes below `values`, index k with weight 1/(k+1)."""
    weights = np.cumsum(1 / np.arange(1, values + 1))
    return np.searchsorted(weights, rng.random(size) * weights[-1])


def text(numbers: np.ndarray) -> pa.Array:
    return pc.cast(pa.array(numbers), pa.string())


def join(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def date(day: int) -> str:
    return f"{FIRST_DAY + dt.timedelta(days=day):%F}"


def write(table: pa.Table, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, compression="zstd")
