"""Plans that move elements without looking at them: strided copies and gathers."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from bytemill._native import lib
from bytemill.binding import machine
from bytemill.binding.plan import NATIVE_DTYPES, Plan, check_size
from bytemill.binding.strides import at_least_two, broadcast_strides, contiguous_strides, merged_axes
from bytemill.tensors import Shape


class View(NamedTuple):
    """Part of a contiguous tensor, as NumPy would describe it, but in elements and with no memory behind it."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def of(cls, shape: Shape) -> Self:
        return cls(shape, contiguous_strides(shape))

    @classmethod
    def broadcast(cls, shape: Shape, to: Shape) -> Self:
        return cls(to, broadcast_strides(shape, len(to)))

    @property
    def is_contiguous(self) -> bool:
        return [axis.strides for axis in merged_axes(self.shape, [self.strides])] in ([], [(1,)])

    def transposed(self, order: Iterable[int]) -> Self:
        axes = list(order)
        return self._replace(shape=tuple(self.shape[i] for i in axes), strides=tuple(self.strides[i] for i in axes))

    def along(self, axis: int, start: int, count: int, step: int = 1) -> Self:
        """`count` positions of one axis. A step of 0 repeats one."""
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        return self._replace(
            shape=tuple(shape), strides=tuple(strides), offset=self.offset + start * self.strides[axis]
        )


class Piece(NamedTuple):
    """Copy `source`, a view of one input, to `target`, a view of the output."""

    input: int
    source: View
    target: View


def plan_copy(pieces: Iterable[Piece], shape: Shape, dtype: np.dtype[Any]) -> Plan:
    """Fill an output from pieces that cover it."""
    check_size("the output", shape)
    native = [_fields(one, dtype.itemsize) for one in pieces if 0 not in one.source.shape]
    isa = machine.native_isa()
    return Plan(lib.bm_copy_plan, isa, native, len(native), output_shape=shape, output_dtype=dtype)


def _fields(piece: Piece, itemsize: int) -> dict[str, object]:
    axes = merged_axes(piece.source.shape, [piece.source.strides, piece.target.strides])
    unit = axes.pop().size if axes and axes[-1].strides == (1, 1) else 1
    # In a transpose, let the kernel's two loops be the axes along which the source and the target run.
    axes[:-1] = sorted(axes[:-1], key=lambda axis: axis.strides[0] == unit)
    axes = at_least_two(axes, tensors=2)
    return {
        "input": piece.input,
        "rank": len(axes),
        "unit": unit * itemsize,
        "from": piece.source.offset * itemsize,
        "to": piece.target.offset * itemsize,
        "shape": [axis.size for axis in axes],
        "from_strides": [axis.strides[0] * itemsize for axis in axes],
        "to_strides": [axis.strides[1] * itemsize for axis in axes],
    }


def plan_gather(shape: Shape, dtype: np.dtype[Any], axis: int, indices: Shape, index_dtype: np.dtype[Any]) -> Plan:
    """`numpy.take`, for int32 or int64 indices."""
    outer, inner = shape[:axis], shape[axis + 1 :]
    sizes = (math.prod(outer), shape[axis], math.prod(inner) * dtype.itemsize, math.prod(indices))
    return Plan(
        lib.bm_gather_plan, *sizes, NATIVE_DTYPES[index_dtype], output_shape=outer + indices + inner, output_dtype=dtype
    )
