"""What `bytemill load` shows in the terminal: progress on stderr, then the figures."""

import statistics
from collections.abc import Iterator
from contextlib import contextmanager

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from bytemill.cli.columns import format_columns
from bytemill.loadtest import tables
from bytemill.loadtest.plan import Level, Period
from bytemill.loadtest.results import Report
from bytemill.loadtest.runner import Watcher
from bytemill.loadtest.tally import Tally

RECENT_REQUESTS = 1000
LOG_SECONDS = 10  # between lines of progress where there is no terminal


@contextmanager
def live_progress(window: Period) -> Iterator[Watcher]:
    """A watcher that draws a bar in a terminal, and writes an occasional line to a log."""
    console = Console(stderr=True)
    columns = BarColumn(bar_width=16), TextColumn("{task.description}")
    logged = None
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("starting", total=window.warmup + window.duration)

        def watch(level: Level, processes: int, elapsed: float, tally: Tally) -> None:
            nonlocal logged
            where = f"{level}, {processes} processes" if processes > 1 else f"{level}"
            line = f"{where}: {_figures_so_far(window, elapsed, tally)}"
            bar.update(task, completed=elapsed, description=line)
            if not console.is_terminal and logged != (moment := (where, elapsed // LOG_SECONDS)):
                logged = moment
                typer.echo(line if tally.latencies and elapsed >= LOG_SECONDS else where, err=True)

        yield watch


def _figures_so_far(window: Period, elapsed: float, tally: Tally) -> str:
    if elapsed <= window.warmup:
        return "warming up"
    parts = [f"{tables.figure(tally.completed / min(elapsed - window.warmup, window.duration))} replies/s"]
    if tally.latencies:
        parts.append(f"p50 {tables.figure(1000 * statistics.median(tally.latencies[-RECENT_REQUESTS:]))} ms")
    return ", ".join([*parts, f"{tally.errors.total():,} errors"])


def format_figures(report: Report) -> str:
    """The table of levels, where their latency went, and the errors by cause."""
    figures = filter(None, (tables.step_rows(report), tables.split_rows(report)))
    parts = [format_columns(rows, right=range(len(rows[0]))) for rows in figures]
    if errors := tables.error_rows(report):
        parts.append(format_columns(errors, right=(0, 1)))
    return "\n\n".join(parts)
