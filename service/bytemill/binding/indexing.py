"""Which elements a gather reads, or a scatter writes."""

import math
from typing import Any, NamedTuple

import numpy as np

from bytemill.binding.plan import NATIVE_DTYPES
from bytemill.binding.strides import contiguous_strides
from bytemill.tensors import Shape


class Indexing(NamedTuple):
    """Which elements of the data each position names. `bm_indexing` explains the fields."""

    shape: Shape
    strides: tuple[int, ...]
    limits: Shape
    index_strides: tuple[int, ...]
    unit: int
    shares_indices: bool = False

    @classmethod
    def of_axis(cls, data: Shape, indices: Shape, axis: int) -> "Indexing":
        """The same indices pick along `axis` for each position on the axes before it, as in `numpy.take`."""
        positions, unit = (math.prod(data[:axis]), math.prod(indices)), math.prod(data[axis + 1 :])
        positions = positions if unit else (0, 0)  # an empty tensor's other axes may be huge
        return cls(positions, (data[axis] * unit, 0), (data[axis],), (unit,), unit, shares_indices=True)

    @classmethod
    def of_elements(cls, data: Shape, indices: Shape, axis: int) -> "Indexing":
        """A position names the element with its own coordinates, but for the one on `axis`."""
        strides = contiguous_strides(data)
        return cls(indices, (*strides[:axis], 0, *strides[axis + 1 :]), (data[axis],), (strides[axis],), 1)

    @classmethod
    def of_slices(cls, data: Shape, indices: Shape, batch_axes: int) -> "Indexing":
        """The last axis of the indices holds coordinates for the data's axes that follow the batch axes."""
        end = batch_axes + indices[-1]
        positions = math.prod(indices[:batch_axes]), math.prod(indices[batch_axes:-1])
        indexed = data[batch_axes:end], contiguous_strides(data)[batch_axes:end]
        return cls(positions, (math.prod(data[batch_axes:]), 0), *indexed, math.prod(data[end:]))

    def fields(self, dtype: np.dtype[Any], index_dtype: np.dtype[Any]) -> dict[str, object]:
        types = {"dtype": NATIVE_DTYPES[dtype], "index_dtype": NATIVE_DTYPES[index_dtype]}
        return {"rank": len(self.shape), "depth": len(self.limits), **self._asdict(), **types}
