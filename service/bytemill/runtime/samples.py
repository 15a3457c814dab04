"""Made-up inputs for a model, for its trial run and for `bytemill inspect`.

A new kind of input needs only its own case in `sample_tensor`.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from bytemill.inputs.generated_pictures import picture
from bytemill.tensors import Array, Shape, TensorSpec

# Zero is a valid index, and a ramp is a valid list of offsets.
Fill = Literal["zeros", "ramp", "ones", "hundreds"]
FILLS: tuple[Fill, ...] = ("zeros", "ramp", "ones", "hundreds")

_NUMBERS = {"zeros": 0, "ramp": 0, "ones": 1, "hundreds": 100}
_TEXT = b"Which trains run from the airport to the city after midnight?"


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
        return np.broadcast_to(np.array(picture(0) if spec.name == "image" else _TEXT, object), shape)
    if fill == "ramp" and spec.dtype.kind in "iu" and len(shape) == 1 and shape[0] <= 2**20:
        return np.linspace(0, rows, shape[0]).round().astype(spec.dtype)
    return np.broadcast_to(np.array(_NUMBERS[fill]).astype(spec.dtype), shape)
