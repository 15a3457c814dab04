"""How one model's answers, size and speed differ from another's, on the same samples."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bytemill.errors import InvalidArgument
from bytemill.tensors import Array

# Past either of these, a conversion warns.
_POOR_ERROR, _POOR_AGREEMENT = 0.15, 0.95
_WORST_SHOWN = 5  # of the samples, for an output that has no classes


class Run(NamedTuple):
    outputs: Mapping[str, Array]
    seconds: float


class Contender(NamedTuple):
    """One of the two models. `seconds` is its median time for a sample."""

    name: str
    file_bytes: int
    seconds: float = 0


@dataclass
class Difference:
    """One output's errors over all samples. `relative` is the error's root mean square over the first model's."""

    name: str
    largest: float = 0
    other_shapes: int = 0  # the samples for which the two outputs cannot be compared
    _elements: int = 0
    _total: float = 0
    _error_squares: float = 0
    _first_squares: float = 0
    _decisions: int = 0
    _agreed: int = 0
    _errors: list[float] = field(default_factory=list)  # the relative one of each sample
    _changes: dict[int, str | tuple[int, int]] = field(default_factory=dict)  # by sample: words, or its two classes

    @property
    def mean(self) -> float:
        return self._total / max(self._elements, 1)

    @property
    def relative(self) -> float:
        if self.other_shapes or (self._error_squares and not self._first_squares):
            return math.inf
        return math.sqrt(self._error_squares / (self._first_squares or 1))

    @property
    def agreement(self) -> float | None:
        """The share of rows with the same best class, or of whole numbers that are equal. None for other outputs."""
        return self._agreed / self._decisions if self._decisions else None

    def add(self, first: Array, second: Array) -> None:
        self._errors.append(0)
        if first.shape != second.shape:
            self.other_shapes += 1
            self._changes[len(self._errors) - 1] = f"the shape {list(first.shape)} became {list(second.shape)}"
            return
        if first.dtype.kind != "f" and first.dtype not in (np.uint8, np.int8):  # classes or indices, not amounts
            self._decide(first, second)
            return
        first, second = first.astype(np.float64), second.astype(np.float64)
        with np.errstate(all="ignore"):
            same = (first == second) | (np.isnan(first) & np.isnan(second))
            errors = np.where(same, 0, np.nan_to_num(abs(first - second), nan=math.inf, posinf=math.inf))
            error_squares, first_squares = np.square(errors).sum(), np.square(first[np.isfinite(first)]).sum()
            self._errors[-1] = float(error_squares and np.sqrt(error_squares / first_squares))
        self._error_squares += float(error_squares)
        self.largest = max(self.largest, float(errors.max(initial=0)))
        self._elements += errors.size
        self._total += float(errors.sum())
        self._first_squares += float(first_squares)
        has_classes = first.ndim > 1 and first.shape[1] > 1 and math.prod(first.shape[2:]) == 1
        if has_classes and self.name != "embedding":
            self._decide(first.argmax(axis=1), second.argmax(axis=1))

    def differing(self, titles: Sequence[str], class_name: Callable[[int], str | None]) -> list[str]:
        """A line for each sample whose answer changed. If the output has no classes, those with the most error."""
        found = {}
        for index, change in self._changes.items():
            is_pair = isinstance(change, tuple)
            found[index] = " became ".join(class_name(int(x)) or str(x) for x in change) if is_pair else str(change)
        if not self._decisions:
            worst = sorted(enumerate(self._errors), key=lambda entry: -entry[1])[:_WORST_SHOWN]
            found |= {index: f"relative error {_share(error)}" for index, error in worst if error}
        return [f"  {titles[index]}: {words}" for index, words in found.items()]

    def _decide(self, first: Array, second: Array) -> None:
        changed = int(np.count_nonzero(first != second))
        self._decisions += first.size
        self._agreed += first.size - changed
        if changed:
            change = (first.item(), second.item()) if first.size == 1 else f"{changed} of {first.size} changed"
            self._changes[len(self._errors) - 1] = change


class Comparison(NamedTuple):
    """`samples` says what they were, such as "12 photos". Made-up ones say little about the best class."""

    first: Contender
    second: Contender
    outputs: tuple[Difference, ...]
    samples: str
    are_real: bool

    def shortfalls(self, max_error: float | None, min_agreement: float | None) -> list[str]:
        """A sentence for each output that misses a threshold."""
        found = []
        for output in self.outputs:
            if output.other_shapes and (max_error is not None or min_agreement is not None):
                found.append(f"{output.name} has another shape for {output.other_shapes} of the {self.samples}")
            elif max_error is not None and output.relative > max_error:
                found.append(
                    f"{output.name} has a relative error of {_share(output.relative)}, above {_share(max_error)}"
                )
            if min_agreement is not None and output.agreement is not None and output.agreement < min_agreement:
                found.append(
                    f"{output.name} has a top-1 agreement of {output.agreement:.1%}, below {min_agreement:.1%}"
                )
        return found

    def poor_outputs(self) -> list[str]:
        return self.shortfalls(_POOR_ERROR, _POOR_AGREEMENT if self.are_real else None)

    def lines(self) -> list[str]:
        lines = [f"{self.second.name} against {self.first.name}, on {self.samples}:"]
        for output in self.outputs:
            facts = []
            if output._elements:
                facts.append(
                    f"relative error {_share(output.relative)}, mean {output.mean:.3g}, largest {output.largest:.3g}"
                )
            if output.agreement is not None:
                facts.append(f"top-1 agreement {output.agreement:.1%} ({output._agreed} of {output._decisions})")
            if output.other_shapes:
                facts.append(f"another shape for {output.other_shapes} samples")
            lines.append(f"  {output.name}: {'; '.join(facts) or 'empty'}")
        first, second = self.first, self.second
        return [
            *lines,
            f"  size: {_size(second.file_bytes)} against {_size(first.file_bytes)}",
            f"  time: {second.seconds * 1e3:.3g} ms a sample against {first.seconds * 1e3:.3g} ms, "
            f"{first.seconds / second.seconds:.2f} times as fast",
        ]


def compare_runs(
    first: Contender, second: Contender, runs: Iterable[tuple[Run, Run]], noun: str, are_real: bool = True
) -> Comparison:
    """Outputs are paired by name or, if no name is in both models, in order."""
    differences: dict[str, Difference] = {}
    times = []
    for one, other in runs:
        pairs = [(name, name) for name in one.outputs if name in other.outputs]
        if not pairs and len(one.outputs) != len(other.outputs):
            raise InvalidArgument(f"the models have no output in common: {list(one.outputs)} and {list(other.outputs)}")
        for name, other_name in pairs or zip(one.outputs, other.outputs, strict=True):
            differences.setdefault(name, Difference(name)).add(one.outputs[name], other.outputs[other_name])
        times.append((one.seconds, other.seconds))
    first_seconds, second_seconds = map(statistics.median, zip(*times, strict=True))
    samples = f"{len(times)} {noun.removesuffix('s') if len(times) == 1 else noun}"
    contenders = first._replace(seconds=first_seconds), second._replace(seconds=second_seconds)
    return Comparison(*contenders, tuple(differences.values()), samples, are_real)


def _share(value: float) -> str:
    return f"{100 * value:.3g}%"


def _size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"
