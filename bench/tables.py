"""Prints figures as Markdown tables."""

from collections.abc import Iterable


def table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> None:
    names = [str(name) for name in header]
    print("|", " | ".join(names), "|\n|---|" + "--:|" * (len(names) - 1), flush=True)
    for row in rows:
        print("|", " | ".join(map(cell, row)), "|", flush=True)


def cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 2 else f"{value:.2f}"
