"""Compares skein's answers with DuckDB's."""

import datetime as dt
import math
from decimal import Decimal

from harness import Rows


def check(what: str, ours: Rows, theirs: Rows) -> None:
    """End the run unless both have the same rows in the same order."""
    same = len(ours) == len(theirs) and all(
        len(a) == len(b) and all(map(_same_value, a, b)) for a, b in zip(ours, theirs, strict=True)
    )
    if not same:
        raise SystemExit(f"wrong answer to {what}\nskein:  {ours}\nDuckDB: {theirs}")


def _same_value(ours: object, theirs: object) -> bool:
    if isinstance(ours, float | Decimal) and isinstance(theirs, int | float | Decimal):
        return math.isclose(ours, theirs, rel_tol=1e-9)
    if isinstance(ours, dt.datetime) and isinstance(theirs, dt.datetime):
        # The peers' timestamps are in UTC and have no zone.
        return ours == theirs.replace(tzinfo=theirs.tzinfo or ours.tzinfo)
    return ours == theirs
