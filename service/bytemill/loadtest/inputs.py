"""Valid inputs for a model, made from nothing but its metadata."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from bytemill.errors import InvalidArgument
from bytemill.inputs.image_settings import IMAGE_INPUT
from bytemill.inputs.made_up.tensors import guessed_shapes, random_tensor
from bytemill.tensors import Array, Shape, TensorSpec

FREE_AXIS = 32  # the size of a free axis other than the batch, and the rows in a sequence
MAX_INPUT_BYTES = 1 << 30
WORDS, MAX_WORDS = 16, 100_000  # in a generated text
_QUERY_WORDS = 8
_PICTURE_BYTES = 2**17  # about the size of each


def complete_inputs(
    specs: Sequence[TensorSpec],
    given: Mapping[str, Array],
    shapes: Mapping[str, Shape],
    batch: int,
    words: int = WORDS,
) -> dict[str, Array]:
    """`given`, plus seeded random values for every other input. `shapes` overrides the shapes that are guessed."""
    if [spec.name for spec in specs] == ["text", IMAGE_INPUT]:  # a model with two towers takes either
        specs = specs[:1] if "text" in (*given, *shapes) else specs[1:]
    names = [spec.name for spec in specs]
    for name in shapes.keys() - set(names):
        raise InvalidArgument(f"a shape is given for {name!r}, but the model's inputs are {', '.join(names)}")
    offsets = _offsets_among(specs)
    rows = batch
    if offsets:
        batch = max(1, shapes[offsets.name][0] - 1) if shapes.get(offsets.name) else batch
        rows = int(given[offsets.name].max(initial=0)) if offsets.name in given else batch * FREE_AXIS

    # Inputs share their first axis, so one whose shape is known sets it for the rest.
    known = {name: array.shape for name, array in given.items()} | dict(shapes)
    tensors = [spec for spec in specs if spec is not offsets]
    has_query = names == ["query", "text"]  # a reranker's one query stands for all of its texts
    if has_query and known.get("query") == (1,):
        del known["query"]
    rows = next((known[spec.name][0] for spec in tensors if known.get(spec.name) and spec.shape[:1] == (-1,)), rows)

    generator = np.random.default_rng(0)
    inputs = dict(given)
    for spec in tensors:
        if spec.name not in inputs:
            is_query = has_query and spec.name == "query"
            shape = shapes.get(spec.name, guessed_shapes([spec], 1 if is_query else rows, FREE_AXIS)[spec.name])
            inputs[spec.name] = _random(generator, spec, shape, min(words, _QUERY_WORDS) if is_query else words)
    if offsets and offsets.name not in inputs:
        sequences = batch if offsets.shape == (-1,) else offsets.shape[0] - 1
        rows = len(inputs[tensors[0].name])
        inputs[offsets.name] = np.linspace(0, rows, sequences + 1).astype(offsets.dtype)
    return {name: inputs[name] for name in names}


def check_batch(specs: Sequence[TensorSpec], inputs: Mapping[str, Array], batch: int) -> None:
    """Refuse a batch size that the inputs do not have, since the figures would be taken for that batch's."""
    offsets = _offsets_among(specs)
    sizes = [inputs[offsets.name].size - 1] if offsets else [len(array) for array in inputs.values() if array.ndim]
    if batch != 1 and batch not in sizes:
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in inputs.items())
        raise InvalidArgument(
            f"--batch {batch} would change nothing: the model, --shape or --input fixes the inputs as {shapes}"
        )


def _offsets_among(specs: Sequence[TensorSpec]) -> TensorSpec | None:
    return next((spec for spec in specs if _holds_offsets(spec)), None) if len(specs) > 1 else None


def _holds_offsets(spec: TensorSpec) -> bool:
    return spec.name.lower().endswith("offsets") and len(spec.shape) == 1 and spec.dtype.kind in "iu"


def _random(generator: np.random.Generator, spec: TensorSpec, shape: Shape, words: int) -> Array:
    string_bytes = _PICTURE_BYTES if spec.name == IMAGE_INPUT else 8 * words
    if math.prod(shape) * (string_bytes if spec.dtype.hasobject else spec.dtype.itemsize) > MAX_INPUT_BYTES:
        raise InvalidArgument(f"input {spec.name!r} of shape {list(shape)} would pass 1 GiB")
    return random_tensor(generator, spec, shape, words)
