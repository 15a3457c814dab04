"""Runs models on samples, one sample at a time, and times them. Decoding a photo is not part of the time."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bytemill.conversion.check.comparison import Run
from bytemill.conversion.check.sample_sets import Sample, SampleSet, network_of
from bytemill.conversion.progress import Progress, no_progress
from bytemill.errors import InvalidArgument
from bytemill.runtime.model import Model
from bytemill.tensors import Array, Tensors


def timed(network: Model, feeds: Mapping[str, Any]) -> Run:
    began = time.perf_counter()
    outputs = network.run(feeds)
    return Run(outputs, time.perf_counter() - began)


def runs_of(
    model: Model, samples: SampleSet, other: Model | None = None, progress: Progress = no_progress
) -> Iterator[Run]:
    """Each is run when it is asked for, so two models can take turns, and meet the same disturbances."""
    network = network_of(model).truncating()  # a sample is only measured, and its start serves for that
    layouts = (one.image_settings.boxes for one in (model, other) if one and one.image_settings)
    ranks_boxes = any(layout in ("deformable-detr", "rt-detr", "yolov10") for layout in layouts)
    for index, sample in enumerate(samples.samples):
        feeds = checked_feeds(sample, model, other)
        if not index:
            network.run(feeds)  # the first run plans, and pages the weights in
        progress("comparing", index + 1, len(samples.samples))
        run = timed(network, feeds)
        if model.description and model.description.kind == "sparse embedder":
            # Two models differ in which weights are zero, so their vectors are compared whole.
            vector = np.zeros((1, model.network.outputs[0].shape[1]), np.float32)
            vector[0, run.outputs["indices"]] = run.outputs["values"]
            run = run._replace(outputs={"embedding": vector})
        yield run._replace(outputs=in_order(run.outputs)) if ranks_boxes else run


def in_order(outputs: Mapping[str, Array]) -> Tensors:
    """For a network that ranks its boxes. Rounding swaps those that nearly tie, which changes no answer."""
    return {name: np.sort(tensor, axis=1) if tensor.ndim > 1 else tensor for name, tensor in outputs.items()}


def checked_feeds(sample: Sample, model: Model, other: Model | None = None) -> Mapping[str, Any]:
    """A sample as `network_of(model)` takes it. A model that takes tensors gets a photo as `other` prepares it."""
    network = network_of(model)
    if not isinstance(feeds := sample.content, Mapping):
        preparer = other if other and other.image_settings and model is network else model
        feeds = preparer.photo_feeds(feeds.read_bytes() if isinstance(feeds, Path) else feeds, sample.title)
    if len(feeds) == len(network.inputs) == 1:  # two exports may name their only input differently
        feeds = {network.inputs[0].name: next(iter(feeds.values()))}
    try:
        network.cost(feeds)
    except InvalidArgument as error:
        raise InvalidArgument(f"{sample.title} does not suit the model: {error}") from None
    return feeds
