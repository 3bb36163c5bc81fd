"""The queries of queries.sql, bound to a range of time for skein or for its peers."""

import datetime as dt
import re
from dataclasses import dataclass
from pathlib import Path

# Stands for the start of a row's ten minutes, which each peer spells in its own way.
TEN_MINUTES = "@10m"


@dataclass(frozen=True)
class Query:
    name: str
    peer_template: str
    skein_template: str

    @property
    def table(self) -> str:
        return "metrics" if self.name.startswith("series") else "hits"

    def for_peers(self, since: dt.datetime, until: dt.datetime) -> str:
        return _bind(self.peer_template, since, until)

    def for_skein(self, since: dt.datetime, until: dt.datetime) -> str:
        if self.table == "metrics":
            # The range of series() includes its end.
            until -= dt.timedelta(seconds=1)
        return _bind(self.skein_template, since, until)


def _bind(template: str, since: dt.datetime, until: dt.datetime) -> str:
    start, end = f"'{since:%F %T}'", f"'{until:%F %T}'"
    return template.format(
        range=f"ts >= {start} AND ts < {end}", args=f"{start}, {end}", ten_minutes=TEN_MINUTES
    )


def _parse(block: str) -> Query:
    name, body = block.split("\n", 1)
    for_skein = re.match(r"-- skein: (.*)\n", body)
    sql = body[for_skein.end() if for_skein else 0 :].strip().rstrip(";")
    return Query(name, sql, for_skein[1] if for_skein else sql)


_BLOCKS = Path(__file__).with_name("queries.sql").read_text().split("-- name: ")[1:]
QUERIES = [_parse(block) for block in _BLOCKS]
HITS_QUERIES = [query for query in QUERIES if query.table == "hits"]
# Those that skein has as built-in functions.
NAMED_QUERIES = [query for query in HITS_QUERIES if not query.name.startswith("adhoc")]
