"""One picture of every race: a bar for each suite's mean, and a dot for each of its rows."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullLocator, StrMethodFormatter

from .report import Table

WIN, LOSS, INK = "#8fbfe0", "#f2b48c", "#1c2733"
TICKS = (0.1, 0.25, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10, 20, 50, 100)


def draw(tables: Sequence[Table], title: str, path: Path) -> None:
    figure = Figure(figsize=(8, 1.3 + 0.32 * len(tables)), layout="constrained")
    axes = figure.subplots()
    for line, table in enumerate(tables):
        mean, ratios = table.mean_ratio, list(table.ratios.values())
        axes.barh(line, mean - 1, left=1, height=0.7, color=WIN if mean >= 1 else LOSS)
        axes.plot(ratios, [line] * len(ratios), "o", color=INK, markersize=3, alpha=0.7)
    axes.axvline(1, color=INK, linewidth=1)
    axes.set_xscale("log")
    axes.use_sticky_edges = False
    axes.xaxis.set_major_locator(FixedLocator(TICKS))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}x"))
    axes.set_yticks(range(len(tables)), [f"{t.title}  {t.mean_ratio:.2f}x" for t in tables])
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Speed relative to the fastest peer (bar: geometric mean, dot: one row)")
    axes.set_title(title, loc="left", fontsize=10)
    # Text stays text and ids are fixed, so the file is small and changes only with the figures.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "bytemill"}):
        figure.savefig(path, metadata={"Date": None})
