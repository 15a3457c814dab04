"""How closely a narrowed model agrees with float32, and which matrices are most to blame.

The network runs on Bytemill's own kernels, one stage at a time, so only one layer is ever in memory in float32.
The results choose what goes into the file, so they must be the same on every CPU: all sums here are exact.
"""

import math
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from bytemill.conversion.building.builder import Builder
from bytemill.conversion.building.onnx_file import Declared, serialize
from bytemill.conversion.building.text_ends import INPUTS
from bytemill.conversion.building.text_network import TextNetwork
from bytemill.conversion.check.comparison import Run
from bytemill.conversion.progress import Progress
from bytemill.conversion.report import Agreement
from bytemill.errors import UnsupportedModel
from bytemill.inputs.text import Tokens, network_feeds, slices
from bytemill.runtime.loading import compile_content
from bytemill.runtime.network import Network
from bytemill.tensors import Array


class Tolerance(NamedTuple):
    """The most error that int8 may leave on average and on any one text, as 1 - cosine or as a difference of logits."""

    mean: float
    worst: float


# Each is a little tighter than what we promise, since other texts will differ from the samples.
_EMBEDDER = Tolerance(0.0009, 0.008)
_PLAIN_ENCODER = Tolerance(0.0018, 0.02)  # its mean vector was never trained to be stable
_LOGITS = Tolerance(0.04, math.inf)

# Blaming runs the rest of the network once for each matrix, so it uses only a few of the worst texts.
_BLAME_TOKENS, _BLAME_TEXT_TOKENS = 128, 32
_HIDDEN, _RESULT = "hidden", "result"
_OUTPUT_NAMES = {"embedder": "embedding", "reranker": "score", "classifier": "logits"}


class Measurement(NamedTuple):
    """`excess` is the factor by which the error must shrink. At most 1 is good enough."""

    agreement: Agreement
    errors: list[float]
    excess: float
    runs: list[Run]


class Trial:
    """Runs a network on sample texts."""

    def __init__(
        self, network: TextNetwork, samples: list[Tokens], narrowed: dict[tuple[str, str], Any], progress: Progress
    ) -> None:
        self._network = network
        self._narrowed = narrowed
        self._progress = progress
        self._by_cosine = network.description.kind == "embedder"
        self._vocabulary = np.unique(network_feeds(samples, ())["ids"])
        if self._vocabulary[-1] >= network.vocabulary_size:
            raise UnsupportedModel(
                f"the tokenizer gives the id {self._vocabulary[-1]}, and the model has {network.vocabulary_size} words"
            )
        self._samples = [self._renumbered(sample) for sample in samples]
        self._truth, self.exact_runs = self._outputs("running the samples in float32", "float32", ())
        if not np.isfinite(self._truth).all():
            raise UnsupportedModel("the model gives infinities or NaN, even in float32")

    def measure(self, precision: str, in_int16: Collection[str] = ()) -> Measurement:
        activity = f"running the samples in {precision}"
        if in_int16:
            activity += f", with {len(in_int16)} matrices in int16"
        outputs, runs = self._outputs(activity, precision, in_int16)
        errors = self._errors(outputs, self._truth)
        mean, worst = math.fsum(errors) / len(errors), max(errors)
        if not self._by_cosine:
            excess = mean / _LOGITS.mean
            return Measurement(Agreement("logit", mean, worst, len(errors)), errors, excess * excess, runs)
        tolerance = _EMBEDDER if self._network.is_trained_embedder else _PLAIN_ENCODER
        excess = max(mean / tolerance.mean, worst / tolerance.worst)
        return Measurement(Agreement("cosine", 1 - mean, 1 - worst, len(errors)), errors, excess, runs)

    def blame(self, measurement: Measurement) -> dict[str, float]:
        """For each matrix, the squared error at the output when it alone is int8. These roughly add up."""
        chosen = self._worst_samples(measurement.errors)
        texts, stages = [self._samples[index] for index in chosen], self._network.stages
        names: list[str] = []
        exact: Array | None = None
        disturbed: list[Array] = []  # for each of `names`, the activations that its error has led to so far
        for index in range(len(stages)):
            self._progress("finding the worst matrices", index, len(stages))
            graph = self._builder("float32", ())
            run = self._stage(index, graph)
            if disturbed:
                disturbed = np.split(run(np.concatenate(disturbed), texts * len(names)), len(names))
            for name in graph.matrices:
                names.append(name)
                disturbed.append(self._stage(index, self._builder("float32", [name]))(exact, texts))
            exact = run(exact, texts)
        self._progress("finding the worst matrices", len(stages), len(stages))
        errors = (self._errors(outputs, self._truth[chosen]) for outputs in disturbed)
        # 1 - cosine is already a square of the vectors' difference.
        return {
            name: math.fsum(error if self._by_cosine else error * error for error in row)
            for name, row in zip(names, errors, strict=True)
        }

    def _worst_samples(self, errors: list[float]) -> list[int]:
        lengths = [sample.length for sample in self._samples]
        longest = max(_BLAME_TEXT_TOKENS, sorted(lengths)[len(lengths) // 2])
        chosen: list[int] = []
        for index in sorted(range(len(errors)), key=lambda index: -errors[index]):
            if lengths[index] <= longest and sum(lengths[other] for other in chosen) < _BLAME_TOKENS:
                chosen.append(index)
        return chosen

    def _outputs(self, activity: str, precision: str, exceptions: Collection[str]) -> tuple[Array, list[Run]]:
        """A row for each text, and the same as runs that share the time equally."""
        x, count, seconds = None, len(self._network.stages), 0.0
        for index in range(count):
            self._progress(activity, index, count)
            run, began = self._stage(index, self._builder(precision, exceptions)), time.perf_counter()
            x = run(x, self._samples)
            seconds += time.perf_counter() - began
        self._progress(activity, count, count)
        assert x is not None
        name = _OUTPUT_NAMES[self._network.description.kind]
        return x, [Run({name: row[None]}, seconds / len(x)) for row in x]

    def _builder(self, precision: str, exceptions: Collection[str]) -> Builder:
        return Builder(precision, exceptions, self._narrowed, self._vocabulary.tolist())

    def _stage(self, index: int, graph: Builder) -> Callable[[Array | None, Sequence[Tokens]], Array]:
        """One stage as a function, from the former stage's result for some texts to its own."""
        graph.node("Identity", self._network.stages[index](graph, _HIDDEN), name=_RESULT)
        inputs: Declared = {**INPUTS, _HIDDEN: (np.float32, ["tokens", self._network.width])}
        content = b"".join(serialize(graph, inputs, {_RESULT: (np.float32, ["rows", "columns"])}, {}))
        model = Network(compile_content(content))
        names = [spec.name for spec in model.inputs]

        def run(x: Array | None, texts: Sequence[Tokens]) -> Array:
            results, start = [], 0
            for part in slices(texts):
                feeds = network_feeds(part, names)
                stop = start + len(feeds["ids"])
                if x is not None:
                    feeds[_HIDDEN] = x[start:stop]
                results.append(model.run({name: feeds[name] for name in names})[_RESULT])
                start = stop
            return np.concatenate(results)

        return run

    def _renumbered(self, sample: Tokens) -> Tokens:
        rows = np.searchsorted(self._vocabulary, np.frombuffer(sample.ids, np.int32))
        return sample._replace(ids=rows.astype(np.int32).tobytes())

    def _errors(self, outputs: Array, truth: Array) -> list[float]:
        error = _cosine_error if self._by_cosine else _logit_error
        pairs = zip(outputs.astype(np.float64), truth.astype(np.float64), strict=True)
        return [error(found, wanted) if np.isfinite(found).all() else math.inf for found, wanted in pairs]


def _cosine_error(found: Array, wanted: Array) -> float:
    lengths = math.sqrt(math.fsum(found * found) * math.fsum(wanted * wanted))
    return max(1 - math.fsum(found * wanted) / lengths, 0) if lengths else float(found.any() or wanted.any())


def _logit_error(found: Array, wanted: Array) -> float:
    return math.fsum(abs(found - wanted)) / len(found)


def choose_int16(trial: Trial, first: Measurement, sizes: dict[str, int]) -> tuple[list[str], Measurement]:
    """The matrices to keep in int16 for the agreement to be good enough, and the agreement with them.

    Those with the most error for their size go first, since their size is what they cost in speed.
    """
    blame = trial.blame(first)
    waiting = sorted(blame, key=lambda name: -blame[name] / sizes[name])
    chosen: list[str] = []
    measurement, margin = first, 0.95
    while measurement.excess > 1 and waiting:
        goal = margin * math.fsum(map(blame.__getitem__, waiting)) / measurement.excess
        chosen.append(waiting.pop(0))
        while waiting and not math.fsum(map(blame.__getitem__, waiting)) < goal:
            chosen.append(waiting.pop(0))
        measurement = trial.measure("int8", chosen)
        margin *= margin * 0.9  # each guess that falls short makes the next one bolder
    return chosen, measurement
