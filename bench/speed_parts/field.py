"""The generated week, as skein and its peers hold it, and the yardstick's queries."""

import datetime as dt
import functools
import importlib
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from harness import run

FIRST_DAY = dt.datetime(2014, 8, 14)
WEEK = dt.timedelta(days=7)
# The columns of the input. skein derives the others.
GIVEN = (
    "post_pagename, user_agent, visit_referrer, post_visid_high, post_visid_low, post_purchaseid,"
    " post_product_list, first_hit_referrer"
)


class Field:
    def __init__(self, yardstick: Path, work: Path, skein: str) -> None:
        self.yardstick, self.work, self.skein = yardstick, work, skein
        self.generate(work)
        sys.path.append(str(yardstick))
        self.race: Any = importlib.import_module("race")
        queries = self.race.read_queries(yardstick / "queries.sql")
        # Each is the peers' SQL and skein's.
        self.of_hits = {name: sql for name, sql in queries.items() if "series" not in name}
        self.named = {name: sql for name, sql in self.of_hits.items() if "adhoc" not in name}

    def generate(self, folder: Path, *flags: str) -> None:
        if not (done := folder / "generated").exists():
            run(sys.executable, self.yardstick / "generate.py", folder, *flags)
            done.touch()

    @functools.cached_property
    def peers(self) -> dict[str, Callable[[str], Any]]:
        return self.race.open_peers(self.work)

    @functools.cached_property
    def week(self) -> Path:
        """A store of the hits, not to be changed."""
        store = self.work / "week"
        run(self.skein, "load", "--data", store, "hits", self.work / "hits")
        return store

    def check(self, name: str, ours: list[Any], theirs: list[Any]) -> None:
        if not self.race.same(ours, theirs):
            raise SystemExit(f"{name}: skein gave {ours}, DuckDB {theirs}")


def table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> None:
    names = [str(name) for name in header]
    print("|", " | ".join(names), "|\n|---|" + "--:|" * (len(names) - 1))
    for row in rows:
        print("|", " | ".join(map(cell, row)), "|", flush=True)


def cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 2 else f"{value:.2f}"
