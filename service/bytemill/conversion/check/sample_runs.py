"""Runs models on samples, one sample at a time, and times them. Decoding a photo is not part of the time."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bytemill.conversion.check.comparison import Comparison, Contender, Run, compare_runs
from bytemill.conversion.check.sample_sets import Sample, SampleSet, feeds_of, network_of
from bytemill.conversion.progress import Progress
from bytemill.errors import InvalidArgument
from bytemill.runtime.image_model import ImageModel
from bytemill.runtime.model import Model


def timed_runs(network: Model, inputs: Iterable[Mapping[str, Any]]) -> Iterator[Run]:
    network = network.truncating()  # a sample is only measured, and its start serves for that
    for index, feeds in enumerate(inputs):
        if not index:
            network.run(feeds)  # the first run plans, and pages the weights in
        began = time.perf_counter()
        outputs = network.run(feeds)
        yield Run(outputs, time.perf_counter() - began)


def checked_feeds(sample: Sample, model: Model, other: Model | None = None) -> Mapping[str, Any]:
    """A sample as `network_of(model)` takes it. A model that takes tensors gets a photo as `other` prepares it."""
    network = network_of(model)
    feeds = feeds_of(sample, other if isinstance(other, ImageModel) and model is network else model)
    if len(feeds) == len(network.inputs) == 1:  # two exports may name their only input differently
        feeds = {network.inputs[0].name: next(iter(feeds.values()))}
    try:
        network.cost(feeds)
    except InvalidArgument as error:
        raise InvalidArgument(f"{sample.title} does not suit the model: {error}") from None
    return feeds


def compare_models(
    first: tuple[Contender, Model], second: tuple[Contender, Model], samples: SampleSet, progress: Progress
) -> Comparison:
    """The two take turns, so that both meet the same disturbances."""

    def runs(model: Model, other: Model) -> Iterator[Run]:
        return timed_runs(network_of(model), (checked_feeds(sample, model, other) for sample in samples.samples))

    def pairs() -> Iterator[tuple[Run, Run]]:
        for done, pair in enumerate(zip(runs(first[1], second[1]), runs(second[1], first[1]), strict=True), 1):
            progress("comparing", done, len(samples.samples))
            yield pair

    return compare_runs(first[0], second[0], pairs(), samples.noun, samples.are_real)
