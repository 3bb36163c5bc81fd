"""Draws the race's speed-ups, as in docs/performance.png."""

from pathlib import Path

from matplotlib.figure import Figure

COLOURS = {"scan": "#1b6ca8", "slide": "#e08214", "repeat": "#4d9221"}


def draw(speedups: dict[str, dict[str, float]], file: Path) -> None:
    """`speedups` is by mode and then by query."""
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    axes = figure.subplots()
    for mode, by_query in speedups.items():
        values, names = list(by_query.values()), list(by_query)
        axes.scatter(values, names, label=mode, color=COLOURS[mode], zorder=2)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="Times as fast as the faster of DuckDB and ClickHouse")
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper right", ncols=len(speedups), frameon=False)
    figure.savefig(file, dpi=100)
