"""Plans that move elements without looking at them: strided copies."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from bytemill.binding.plan import Plan, check_size
from bytemill.binding.sizes import is_traced
from bytemill.binding.strides import broadcast_strides, contiguous_strides, merged_axes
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
    native = [_fields(one, dtype.itemsize) for one in pieces if not _is_always_empty(one)]
    return Plan("copy", {"pieces": native, "count": len(native)}, shape, dtype)


def _is_always_empty(piece: Piece) -> bool:
    """C drops the other empty pieces, so that one program serves a border whether it is there or not."""
    return any(not is_traced(size) and size == 0 for size in piece.source.shape)


def _fields(piece: Piece, itemsize: int) -> dict[str, object]:
    source, target = piece.source, piece.target
    return {
        "input": piece.input,
        "rank": len(source.shape),
        "unit": itemsize,
        "from": source.offset * itemsize,
        "to": target.offset * itemsize,
        "shape": source.shape,
        "from_strides": [stride * itemsize for stride in source.strides],
        "to_strides": [stride * itemsize for stride in target.strides],
    }
