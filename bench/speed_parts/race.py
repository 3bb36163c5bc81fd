"""The yardstick's own race, as a table and a chart."""

import json
import sys
from pathlib import Path

from harness import run
from matplotlib.figure import Figure

from .field import Field, table

MODES = {"scan": "#1b6ca8", "slide": "#e08214", "repeat": "#4d9221"}
CHART = Path(__file__).parents[2] / "docs" / "performance.png"


def report(field: Field) -> None:
    output = field.work / "race.json"
    script = field.yardstick / "race.py"
    run(sys.executable, script, field.work, "--skein", field.skein, "--json", output)
    figures = json.loads(output.read_text())
    times = figures.pop("queries_ms")
    columns = ["duckdb", "clickhouse", *MODES]
    table(
        ["Query, ms", "DuckDB", "ClickHouse", *MODES],
        ([name, *(row[column] for column in columns)] for name, row in times.items()),
    )
    print(f"\n{figures}")
    draw(times)


def draw(times: dict[str, dict[str, float]]) -> None:
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    axes = figure.subplots()
    for mode, colour in MODES.items():
        speedups = [row["best_peer"] / row[mode] for row in times.values()]
        axes.scatter(speedups, list(times), label=mode, color=colour, zorder=2)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="Times as fast as the faster of DuckDB and ClickHouse")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper right", ncols=len(MODES), frameon=False)
    figure.savefig(CHART, dpi=100)
