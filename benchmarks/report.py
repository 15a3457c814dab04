"""Results as Markdown tables, and progress on the terminal."""

import statistics
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from rich.console import Console
from rich.progress import track

ABSENT = "-"
SUMMARY_NOTE = (
    "A ratio is the fastest peer's time over Bytemill's, so above 1 Bytemill wins. Results are checked before they are "
    "timed, and the contenders take turns. Times include the Python call, except OpenVINO's convolutions, which are "
    "its profiler's. Rates count taps in the padding, so a kernel that skips them can pass the peak. "
    f'"{ABSENT}" means that a peer cannot run the row.'
)
T = TypeVar("T")


@dataclass
class Table:
    """Rows of cells by column name. The first column names the row."""

    title: str
    note: str
    rows: list[Mapping[str, str]] = field(default_factory=list)
    ratios: dict[str, float] = field(default_factory=dict)  # by row: how many times faster we are

    def add(self, cells: Mapping[str, str], ratio: float | None = None) -> None:
        if ratio is not None:
            self.ratios[next(iter(cells.values()))] = ratio
            cells = {**cells, "Ratio": f"{ratio:.2f}"}
        self.rows.append(cells)

    @property
    def mean_ratio(self) -> float:
        return statistics.geometric_mean(self.ratios.values())

    @property
    def losses(self) -> list[str]:
        """The rows that a peer wins."""
        return [row for row, ratio in self.ratios.items() if round(ratio, 2) < 1]

    def markdown(self) -> str:
        names = sorted(dict.fromkeys(name for row in self.rows for name in row), key=lambda name: name == "Ratio")
        columns = [[name, *(row.get(name, ABSENT) for row in self.rows)] for name in names]
        padded = [aligned(column, ">" if i else "<") for i, column in enumerate(columns)]
        header, *body = zip(*padded, strict=True)
        rule = ["-" * len(header[0]), *("-" * (len(cell) - 1) + ":" for cell in header[1:])]
        grid = "\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *body))
        mean = f"\nGeometric mean of the ratios: **{self.mean_ratio:.2f}**.\n" if self.ratios else ""
        return f"### {self.title}\n\n{self.note}\n\n{grid}\n{mean}"


def aligned(column: Sequence[str], side: str) -> list[str]:
    width = max(3, *map(len, column))
    return [f"{cell:{side}{width}}" for cell in column]


def summarize(tables: Sequence[Table]) -> Table:
    summary = Table("Summary", SUMMARY_NOTE)
    for table in (table for table in tables if table.ratios):
        worst = min(table.ratios, key=table.ratios.__getitem__)
        summary.add(
            {
                "Suite": table.title,
                "Geometric mean": f"{table.mean_ratio:.2f}",
                "Rows lost": f"{len(table.losses)} of {len(table.ratios)}",
                "Worst ratio": f"{table.ratios[worst]:.2f}",
                "Worst row": worst,
            }
        )
    return summary


def figure(value: float) -> str:
    """Three significant digits, or all of the whole part."""
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def with_progress(items: Sequence[T], title: str) -> Iterator[T]:
    """Yield the items under a progress bar that is drawn between them, never during a timing."""
    console = Console(stderr=True)
    if not console.is_terminal:
        print(f"{title}: {len(items)} to measure", file=sys.stderr, flush=True)
    quiet = not console.is_terminal
    yield from track(items, title, auto_refresh=False, console=console, transient=True, disable=quiet)
