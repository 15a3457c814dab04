"""Shows the progress of a download, a conversion or a run over many rows on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import typer

from bytemill.conversion.progress import Progress

_SECONDS_BETWEEN_LINES = 5


@contextmanager
def shown_progress(say: Callable[[str], object] | None = None) -> Iterator[Progress]:
    """A bar on a terminal. Elsewhere, `say` is given a line as each activity ends, and every few seconds until then."""
    if not sys.stderr.isatty():
        yield _Lines(say or partial(typer.echo, err=True))
        return
    import rich.console
    import rich.progress

    columns = (
        rich.progress.SpinnerColumn(),
        rich.progress.TextColumn("{task.description}", markup=False),
        *rich.progress.Progress.get_default_columns()[1:],
    )
    console = rich.console.Console(stderr=True)
    with rich.progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("reading", total=None)
        yield lambda activity, done, total: bar.update(task, description=activity, completed=done, total=total or None)


class _Lines:
    def __init__(self, say: Callable[[str], object]) -> None:
        self._say = say
        self._last_line, self._last_time = "", time.monotonic()

    def __call__(self, activity: str, done: int, total: int) -> None:
        line = f"{activity}: {100 * done // total}%"
        if line != self._last_line and (done >= total or time.monotonic() > self._last_time + _SECONDS_BETWEEN_LINES):
            self._last_line, self._last_time = line, time.monotonic()
            self._say(line)
