"""One picture of every race: a bar for each suite's mean, and a dot for each of its rows."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullLocator, StrMethodFormatter

from .report import Table

WIN, LOSS, INK = "#8fbfe0", "#f2b48c", "#1c2733"
TICKS = (0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 8)
LOWEST, HIGHEST = TICKS[0], TICKS[-1]  # a few far-off rows would squeeze all the others together


def draw(tables: Sequence[Table], title: str, path: Path) -> None:
    figure = Figure(figsize=(8, 1.3 + 0.32 * len(tables)), layout="constrained")
    axes = figure.subplots()
    for line, table in enumerate(tables):
        mean = table.mean_ratio
        axes.barh(line, mean - 1, left=1, height=0.7, color=WIN if mean >= 1 else LOSS)
        for ratio in table.ratios.values():
            shown, marker = (LOWEST, "<") if ratio < LOWEST else (HIGHEST, ">") if ratio > HIGHEST else (ratio, ".")
            axes.plot(shown, line, marker, color=INK, markersize=5, alpha=0.7)
    axes.axvline(1, color=INK, linewidth=1)
    axes.set_xscale("log")
    axes.set_xlim(LOWEST * 0.95, HIGHEST * 1.05)
    axes.xaxis.set_major_locator(FixedLocator(TICKS))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}x"))
    axes.set_yticks(range(len(tables)), [f"{t.title}: {t.mean_ratio:.2f}x" for t in tables])
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Speed relative to the fastest peer\nbar: geometric mean; dot: one row; arrow: a row off the scale")
    axes.set_title(title, loc="left", fontsize=10)
    # Text stays text and ids are fixed, so the file is small and changes only with the figures.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "bytemill"}):
        figure.savefig(path, metadata={"Date": None})
