"""The work folder: generated input and the tables loaded from it, each made when first needed."""

import datetime as dt
import functools
import sys
from dataclasses import dataclass
from pathlib import Path

from harness import run

from .generate import DATA_CENTRES, generate
from .peers import Peers

WEEK = dt.timedelta(days=7)
HITS_PER_DAY = 3_000_000
METRIC_DAYS = 3
HOSTS = 125
# What a copy of a hit needs beside `ts` and `visit_num`. skein derives the other columns.
INPUT_COLUMNS = (
    "post_pagename, user_agent, visit_referrer, post_visid_high, post_visid_low, post_purchaseid,"
    " post_product_list, first_hit_referrer"
)


@dataclass
class Dataset:
    skein: str
    folder: Path
    # The fraction of the full number of hits and hosts. The number of days is always the same.
    size: float

    def generated(self, folder: Path, days: int, hits_per_day: int, metric_days: int) -> Path:
        """Fill `folder` with input, unless an earlier run has. `hits_per_day` is at full size."""
        if not (done := folder / "generated").exists():
            print(f"generating data in {folder}", file=sys.stderr)
            hosts = max(round(HOSTS * self.size), DATA_CENTRES)
            generate(folder, days, round(hits_per_day * self.size), metric_days, hosts)
            done.touch()
        return folder

    @functools.cached_property
    def input(self) -> Path:
        """The folder that holds a week of `hits` and three days of `metrics`."""
        return self.generated(self.folder, WEEK.days, HITS_PER_DAY, METRIC_DAYS)

    @functools.cached_property
    def peers(self) -> Peers:
        return Peers(self.input)

    @functools.cached_property
    def week_store(self) -> Path:
        """A store of the hits, not to be changed."""
        store = self.folder / "week"
        self.load(store, "hits")
        return store

    def load(self, store: Path | str, table: str) -> float:
        """Load a table's input into a store of skein's, and return the seconds that it takes."""
        seconds, _ = run(self.skein, "load", "--data", store, table, self.input / table)
        return seconds
