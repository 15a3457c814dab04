"""Made-up tensors, for inputs of which only the type and the declared shape are known."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from bytemill.inputs.made_up.pictures import picture
from bytemill.inputs.made_up.texts import SENTENCE, random_text
from bytemill.tensors import Array, Shape, TensorSpec

# Zero is a valid index, and a ramp is a valid list of offsets.
Fill = Literal["zeros", "ramp", "ones", "hundreds"]
FILLS: tuple[Fill, ...] = ("zeros", "ramp", "ones", "hundreds")

_NUMBERS = {"zeros": 0, "ramp": 0, "ones": 1, "hundreds": 100}
_PICTURES = 8  # how many differ in a batch


def guessed_shapes(specs: Sequence[TensorSpec], batch: int, size: int) -> dict[str, Shape]:
    """Each input's shape, with `batch` for a free first axis and `size` for any other free axis."""
    return {
        spec.name: tuple(fixed if fixed >= 0 else size if axis else batch for axis, fixed in enumerate(spec.shape))
        for spec in specs
    }


def sample_feeds(specs: Sequence[TensorSpec], shapes: Mapping[str, Shape], fill: Fill = "zeros") -> dict[str, Array]:
    """A request with these shapes. It takes next to no memory, so its cost can be checked before it is run."""
    rows = next((shapes[spec.name][0] for spec in specs if shapes[spec.name]), 0)
    return {spec.name: sample_tensor(spec, shapes[spec.name], fill, rows) for spec in specs}


def sample_tensor(spec: TensorSpec, shape: Shape, fill: Fill, rows: int) -> Array:
    """One input. `rows` is the length of the model's first input, at which a list of offsets ends."""
    if spec.dtype == object:
        return np.broadcast_to(np.array(picture(0) if spec.name == "image" else SENTENCE.encode(), object), shape)
    if fill == "ramp" and spec.dtype.kind in "iu" and len(shape) == 1 and shape[0] <= 2**20:
        return np.linspace(0, rows, shape[0]).round().astype(spec.dtype)
    return np.broadcast_to(np.array(_NUMBERS[fill]).astype(spec.dtype), shape)


def random_tensor(generator: "np.random.Generator", spec: TensorSpec, shape: Shape, words: int = 16) -> Array:
    """One input. A text has this many `words`."""
    if spec.dtype.kind == "O" and spec.name == "image":
        return np.array([picture(index % _PICTURES) for index in range(math.prod(shape))], object).reshape(shape)
    if spec.dtype.kind == "O":
        texts = [random_text(generator, words).encode() for _ in range(math.prod(shape))]
        return np.array(texts, object).reshape(shape)
    if spec.dtype.kind == "f":
        return np.asarray(generator.standard_normal(shape, dtype=np.float32), dtype=spec.dtype)
    if spec.dtype.kind in "iu" and spec.dtype.itemsize == 1:
        limits = np.iinfo(spec.dtype)
        return generator.integers(limits.min, limits.max, shape, endpoint=True, dtype=spec.dtype)
    # Wider integers are usually token ids, indices or masks: 0 and 1 are valid as all three.
    return generator.integers(0, 2, shape).astype(spec.dtype)
