"""`bytemill infer` where each text or photo is answered by itself, so that they can pass through in batches."""

import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NoReturn

import typer

from bytemill.cli.batches import PHOTOS, TEXTS, Outputs, answered, row_progress
from bytemill.cli.columns import printable
from bytemill.cli.rows import Row, Rows
from bytemill.cli.runners import Feeds, Runner
from bytemill.cli.writers import ANSWER, OFFSETS, Writer
from bytemill.errors import InvalidArgument


@dataclass
class Question:
    """What is asked of a model: the outputs of these `names`, or with a task among the `parameters`, its answer."""

    runner: Runner
    parameters: dict[str, Any]
    names: Sequence[str]
    top: int | None
    latest: Outputs = field(default_factory=dict)

    @property
    def task(self) -> str | None:
        return self.parameters.get("task")

    def of(self, feeds: Feeds) -> Outputs:
        if self.task:
            self.latest = {ANSWER: self.runner.answers(feeds, {"top_k": self.top} | self.parameters)}
        else:
            self.latest = self.runner.run(feeds, self.parameters, self.names, self.top)
        return self.latest


@dataclass
class Bulk:
    """The rows are for the input `name`. Those before `start` are passed over."""

    question: Question
    name: str
    start: int
    skips_bad: bool
    _source: Row | None = None  # which a similarity holds the others against
    _skipped: int = 0

    def run(self, parts: Sequence[Rows], rows: Iterator[Row], writer: Writer, shows_progress: bool) -> None:
        limits, done = TEXTS if self.name == "text" else PHOTOS, 0
        if self.question.task == "sentence-similarity":
            self._source = next(rows)
            list(answered([self._source], self._ask, limits, _stop))
        rest = islice(rows, max(self.start - bool(self._source), 0), None)
        try:
            with _Signals() as signals, writer, row_progress(parts, shows_progress) as update:
                for batch, outputs in answered(rest, self._ask, limits, self._skip if self.skips_bad else _stop):
                    signals.hold()
                    writer.write(batch, outputs)
                    done = batch[-1].number + 1
                    signals.release()
                    update(batch)
                signals.hold()
        except BaseException as error:
            if done and not isinstance(error, BrokenPipeError):
                typer.echo(
                    f"note: stopped after {done:,} rows. --start {done} with another --output goes on from there"
                    + (", and --skip-bad passes over bad rows" if isinstance(error, _BadRow) else ""),
                    err=True,
                )
            raise
        if not done:
            raise InvalidArgument("every row is bad" if self._skipped else "there is no row left to answer")
        if self._skipped:
            typer.echo(f"warning: bad rows left out: {self._skipped:,}", err=True)

    def _ask(self, batch: list[Row]) -> Outputs:
        feeds = {self.name: [row.value for row in ([self._source, *batch] if self._source else batch)]}
        if batch[0].query is not None:
            queries: list[Any] = [row.query for row in batch]
            feeds["query"] = queries[:1] if queries.count(queries[0]) == len(queries) else queries
        outputs = self.question.of(feeds)
        if self.name != "text" and batch[0].number and OFFSETS not in outputs:
            for name, values in outputs.items():
                if len(values) != len(batch):
                    raise InvalidArgument(f"output {name!r} has no row for each image; give one image at a time")
        return outputs

    def _skip(self, problem: str) -> None:
        self._skipped += 1
        print(f"warning: {printable(problem)}", file=sys.stderr)


class _Signals(ExitStack):
    """Turns a signal to end into an exception, so that the output is closed. One is put off during a write."""

    def __init__(self) -> None:
        super().__init__()
        self._is_held, self._waiting = False, 0
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                self.callback(signal.signal, number, signal.signal(number, self._arrive))

    def _arrive(self, number: int, _: object) -> None:
        if self._waiting or not self._is_held:
            self.hold()
            sys.exit(128 + number)
        self._waiting = number

    def hold(self) -> None:
        self._is_held = True

    def release(self) -> None:
        self._is_held = False
        if self._waiting:
            sys.exit(128 + self._waiting)


class _BadRow(InvalidArgument):
    pass


def _stop(problem: str) -> NoReturn:
    raise _BadRow(printable(problem))
