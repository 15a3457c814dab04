"""Shows the progress of a download or a conversion on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import rich.progress
import typer
from rich.console import Console

from bytemill.conversion.progress import Progress

_SECONDS_BETWEEN_LINES = 5


@contextmanager
def shown_progress(say: Callable[[str], object] | None = None) -> Iterator[Progress]:
    """A bar on a terminal. Elsewhere, `say` is given a line as each activity ends, and every few seconds until then."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _Lines(say or partial(typer.echo, err=True))
        return
    columns = (
        rich.progress.TextColumn("{task.description}", markup=False),
        *rich.progress.Progress.get_default_columns()[1:3],
    )
    with rich.progress.Progress(rich.progress.SpinnerColumn(), *columns, console=console, transient=True) as bar:
        task = bar.add_task("reading", total=None)
        yield lambda activity, done, total: bar.update(task, description=activity, completed=done, total=total)


class _Lines:
    def __init__(self, say: Callable[[str], object]) -> None:
        self._say = say
        self._last_line, self._last_time = "", time.monotonic()

    def __call__(self, activity: str, done: int, total: int) -> None:
        line = f"{activity}: {100 * done // total}%"
        if line != self._last_line and (done >= total or time.monotonic() > self._last_time + _SECONDS_BETWEEN_LINES):
            self._last_line, self._last_time = line, time.monotonic()
            self._say(line)
