"""A model of a known architecture, as a list of stages that are built from its folder's weights.

It runs one stage at a time, so only one layer is ever in memory in float32.
"""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from bytemill.conversion.building.balancing import channel_sizes
from bytemill.conversion.building.builder import Builder, Stage
from bytemill.conversion.building.draft import Draft
from bytemill.conversion.building.onnx_file import Chunks, Declared, serialize
from bytemill.conversion.check.comparison import Run
from bytemill.conversion.check.sample_runs import timed
from bytemill.conversion.check.sample_sets import SampleSet
from bytemill.conversion.progress import Progress
from bytemill.errors import UnsupportedModel
from bytemill.runtime.loading import compile_content
from bytemill.runtime.network import Network
from bytemill.tensors import Array

_HIDDEN = "hidden"
_MAX_STAGES = 1000  # so an absurd number of layers fails at the first missing weight


class Tolerance(NamedTuple):
    """The most error that int8 may leave on average and on any one sample: 1 - cosine, or a difference of logits."""

    by_cosine: bool
    mean: float
    worst: float


class StagedDraft(Draft):
    """Each sample's content is a value for each of `inputs`. With a `tolerance`, int8 is mended until it is met."""

    inputs: Declared
    output: str  # what the last stage gives
    tolerance: Tolerance | None = None
    vocabulary: Sequence[int] | None = None  # as for a Builder
    balances = False  # its int8 products, by what they are given when the samples run in float32

    def __init__(self, body: Iterable[Stage], head: Stage, progress: Progress) -> None:
        self._stages, self._progress = [*islice(body, _MAX_STAGES), head], progress
        self._narrowed: dict[tuple[str, str], Any] = {}
        self._input_sizes: dict[str, Array] = {}
        self._exact: list[Run] = []  # the runs in float32, if balancing has needed them
        self.matrices: dict[str, int] = {}  # the size of each one that may be quantized

    @abstractmethod
    def finish(self, graph: Builder, x: str) -> tuple[Declared, Mapping[str, str]]:
        """The outputs and the metadata of a graph that holds every stage."""

    def build(self, graph: Builder) -> tuple[Declared, Mapping[str, str]]:
        """Add every stage to a graph, and `finish` it."""
        x = ""
        for done, stage in enumerate(self._stages, 1):
            x = stage(graph, x)
            self._progress(f"converting to {graph.precision}", done, len(self._stages))
        return self.finish(graph, x)

    def write(self, precision: str, in_int16: Collection[str] = ()) -> Chunks:
        if self.balances and precision == "int8" and not self._exact:
            self._exact = self.runs(self.samples(), "float32", measures_inputs=True)
        graph = Builder(precision, in_int16, self._narrowed, input_sizes=self._input_sizes)
        outputs, metadata = self.build(graph)
        chunks = serialize(graph, self.inputs, outputs, metadata)
        self.matrices, self.source_bytes = graph.matrices, sum(map(len, chunks)) + graph.saved_bytes
        return chunks

    def runs(
        self, samples: SampleSet, precision: str, in_int16: Collection[str] = (), measures_inputs: bool = False
    ) -> list[Run]:
        if precision == "float32" and self._exact:
            return self._exact
        activity = f"running the samples in {precision}" + f", with {len(in_int16)} matrices in int16" * bool(in_int16)
        runs = [Run({}, 0)] * len(samples.samples)
        for index in range(len(self._stages)):
            runs = self._compiled(index, self._builder(precision, in_int16), samples, runs, measures_inputs)(runs)
            self._progress(activity, index + 1, len(self._stages))
        if precision == "float32" and not all(np.isfinite(run.outputs[self.output]).all() for run in runs):
            raise UnsupportedModel("the model gives infinities or NaN, even in float32")
        return runs

    def runs_with_each_in_int8(self, samples: SampleSet) -> dict[str, list[Run]]:
        """For each matrix, the outputs when it alone is int8."""
        exact, disturbed = [Run({}, 0)] * len(samples.samples), dict[str, list[Run]]()
        for index in range(len(self._stages)):
            stage = self._compiled(index, graph := self._builder("float32", ()), samples, exact)
            disturbed = {name: stage(runs) for name, runs in disturbed.items()}
            for name in graph.matrices:
                disturbed[name] = self._compiled(index, self._builder("float32", [name]), samples, exact)(exact)
            exact = stage(exact)
            self._progress("finding the worst matrices", index + 1, len(self._stages))
        return disturbed

    def _builder(self, precision: str, exceptions: Collection[str]) -> Builder:
        return Builder(precision, exceptions, self._narrowed, self.vocabulary, self._input_sizes)

    def _compiled(
        self, index: int, graph: Builder, samples: SampleSet, example: list[Run], measures_inputs: bool = False
    ) -> Callable[[list[Run]], list[Run]]:
        """One stage as a function from the runs so far, such as `example`, to those that include it."""
        graph.node("Identity", self._stages[index](graph, _HIDDEN), name=self.output)
        shape = np.shape(example[0].outputs.get(self.output, ()))
        inputs: Declared = {**self.inputs, _HIDDEN: (np.float32, ["rows", *shape[1:]])}
        products = [node for node in graph.nodes if measures_inputs and node.outputs[0] in graph.matrices]
        watched = {graph.node("Identity", node.inputs[0]): node.outputs[0] for node in products}
        outputs: Declared = dict.fromkeys([self.output, *watched], (np.float32, None))
        network = Network(compile_content(serialize(graph, inputs, outputs, {})))

        def step(feeds: Any, former: Run) -> Run:
            feeds = {**feeds, _HIDDEN: former.outputs.get(self.output)}
            run = timed(network, {spec.name: feeds[spec.name] for spec in network.inputs})
            return Run(run.outputs, run.seconds + former.seconds)

        def stage(formers: list[Run]) -> list[Run]:
            runs = [step(sample.content, run) for sample, run in zip(samples.samples, formers, strict=True)]
            for output, matrix in watched.items():
                self._input_sizes[matrix] = channel_sizes(np.concatenate([run.outputs[output] for run in runs]))
            return runs

        return stage
