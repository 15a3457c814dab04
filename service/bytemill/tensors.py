"""The types in which every part of the package speaks of tensors."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]
Shape = tuple[int, ...]


class TensorSpec(NamedTuple):
    """An input or output of a layer or model. A free axis is -1."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape
