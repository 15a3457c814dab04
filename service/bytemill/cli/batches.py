"""Runs any number of rows, a batch at a time, and finds the row that a model refuses."""

import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

from bytemill.cli.progress import shown_progress
from bytemill.cli.rows import Row, Rows
from bytemill.errors import Error, InvalidArgument, LimitExceeded

Outputs = Mapping[str, Any]
"""By name, an array or a list with an entry for each row. Where rows have several, `offsets` parts them."""

# The most rows and bytes in a batch. Larger ones are no faster, and would lose more when a run is interrupted.
TEXTS, PHOTOS = (1024, 2**17), (8, 2**24)

_ABOUT_A_ROW = re.compile(r"(text|query|image) \d+|the image")
_SECONDS_BETWEEN_UPDATES = 0.1


def answered(
    rows: Iterable[Row], ask: Callable[[list[Row]], Outputs], limits: tuple[int, int], refuse: Callable[[str], None]
) -> Iterator[tuple[list[Row], Outputs]]:
    """Each batch with its outputs, in order. A bad row is described to `refuse`, after all those before it.

    A batch that is refused is halved, which finds a bad row, and also suits a server that takes fewer at once.
    """
    size = most = limits[0]
    has_answered = False
    for waiting in _batches(rows, *limits):
        while waiting:
            batch = waiting[:size]
            if not (problem := batch[0].problem):
                try:
                    outputs = ask(batch)
                except Error as error:
                    if (status := _status(error)) not in (400, 413, 422):
                        raise
                    found = _ABOUT_A_ROW.match(problem := getattr(error, "message", str(error)))
                    if batch[1:]:
                        size = len(batch) // 2
                        most = most if found else size
                        continue
                    if found:
                        problem = f"the {found[1] or 'image'}{problem[found.end() :]}"
                    elif not has_answered and status != 413:  # such as a wrong parameter, which no row would pass
                        raise
            if problem:
                most = limits[0]
                refuse(f"{batch[0].place}: {problem}")
            else:
                has_answered, size = True, min(2 * size, most)
                yield batch, outputs
            del waiting[: len(batch)]


def _status(error: Error) -> int:
    """As a server would give it."""
    if isinstance(error, LimitExceeded):
        return 413
    return 400 if isinstance(error, InvalidArgument) else getattr(error, "status", 0)


def _batches(rows: Iterable[Row], most_rows: int, most_bytes: int) -> Iterator[list[Row]]:
    """A row with a problem comes alone. If reading fails, the rows before that come first."""
    batch: list[Row] = []
    size = 0
    try:
        for row in rows:
            if row.problem:
                yield from (batch, [row])
                batch, size = [], 0
                continue
            batch.append(row)
            size += len(row.value)
            if size >= most_bytes or len(batch) == most_rows:
                yield batch
                batch, size = [], 0
    except (Error, OSError):
        yield batch
        raise
    yield batch


def numbered(parts: Sequence[Rows], queries: Sequence[Any] = ()) -> Iterator[Row]:
    """The rows of all arguments. There may be one query for all of them, or one for each."""
    number, count = -1, len(queries)
    for number, row in enumerate(chain.from_iterable(part.read() for part in parts)):
        row.number = number
        if count:
            if 1 < count <= number:
                raise InvalidArgument(f"there are {count} queries for more texts; give one, or one for each")
            row.query = queries[number % count]
        yield row
    if count > number + 1:
        raise InvalidArgument(f"there are {count} queries for {number + 1} texts; give one, or one for each")


@contextmanager
def row_progress(parts: Sequence[Rows], is_wanted: bool) -> Iterator[Callable[[Sequence[Row]], None]]:
    """A bar on a terminal, which is told of each batch. A table's rows may span lines, so it goes by lines."""
    if not (is_wanted and sys.stderr.isatty()):
        yield lambda _: None
        return
    with shown_progress() as progress:
        counts = [part.size() for part in parts]
        total = 0 if None in counts else sum(filter(None, counts))
        began = shown = time.monotonic()
        rows = 0

        def update(batch: Sequence[Row]) -> None:
            nonlocal rows, shown
            rows += len(batch)
            if (now := time.monotonic()) > shown + _SECONDS_BETWEEN_UPDATES:
                shown, last = now, batch[-1]
                progress(f"{rows:,} rows, {rows / (now - began):,.1f} a second", max(last.line, last.number + 1), total)

        yield update
