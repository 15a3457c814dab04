"""Views: what a chain of reshapes, transposes, slices and broadcasts makes of a contiguous tensor, without a copy.

An axis of a view is a list of loops, each a count and a stride. That lets a reshape join axes that do not lie together:
[batch, tokens, heads, 64], transposed and reshaped to [batch * heads, tokens, 64], has two loops on its first axis.

Sizes may be formulas. A method gives None unless its result is right for every request.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest

from bytemill.graph.sizes.dims import Size, Sizes, product, quotient
from bytemill.graph.sizes.functions import slice_positions

CountAndStride = tuple[Size, Size]
Axis = tuple[CountAndStride, ...]


@dataclass(frozen=True)
class Strided:
    """Counts, strides and the offset are in elements. An axis of size 1 has no loops."""

    axes: tuple[Axis, ...]
    offset: Size = 0

    @classmethod
    def of(cls, shape: Sizes) -> Strided:
        return cls(tuple(_axis(size, product(shape[index + 1 :])) for index, size in enumerate(shape)))

    @property
    def shape(self) -> Sizes:
        return tuple(product(count for count, _ in axis) for axis in self.axes)

    def stride(self, index: int) -> Size | None:
        """The distance between neighbours along an axis, if they are evenly spaced."""
        loops = _joined(self.axes[index])
        return None if len(loops) > 1 else loops[0][1] if loops else 1

    def with_joined_loops(self) -> Strided:
        """Axis 0 keeps its loops, since the first of them shows that a view leaves a batch's rows apart."""
        return Strided(
            tuple(_joined(x) if i or len(self.axes) < 3 else x for i, x in enumerate(self.axes)), self.offset
        )

    def transposed(self, order: Iterable[int]) -> Strided:
        return Strided(tuple(self.axes[index] for index in order), self.offset)

    def expanded(self, shape: Sizes) -> Strided | None:
        axes = []
        for axis, size, wanted in zip_longest(self.axes[::-1], self.shape[::-1], shape[::-1]):
            if axis and size != wanted:
                return None
            axes.append(axis or _axis(wanted, 0))
        return Strided(tuple(axes[::-1]), self.offset)

    def sliced(self, index: int, start: Size, stop: Size, step: int) -> Strided | None:
        size, stride = self.shape[index], self.stride(index)
        if not (isinstance(size, int) and isinstance(start, int) and isinstance(stop, int)):
            return None
        first, count = slice_positions(size, start, stop, step)
        if stride is None or step < 0 or not count:
            return None
        axes = (*self.axes[:index], _axis(count, stride * step), *self.axes[index + 1 :])
        return Strided(axes, self.offset + stride * first)

    def reshaped(self, shape: Sizes) -> Strided | None:
        """Deals the loops out to the new axes from the innermost on, and splits one where an axis ends inside it."""
        loops, axes = [loop for axis in self.axes for loop in axis], []
        for missing in reversed(shape):
            axis: Axis = ()
            while missing != 1:
                if not loops:
                    return None
                count, stride = loops.pop()
                if (rest := _divided(missing, count)) is not None:
                    axis, missing = ((count, stride), *axis), rest
                elif (rest := _divided(count, missing)) is not None:
                    loops.append((rest, stride * missing))
                    axis, missing = ((missing, stride), *axis), 1
                elif loops and loops[-1][1] == stride * count:
                    loops.append((loops.pop()[0] * count, stride))
                else:
                    return None
            axes.append(axis)
        return None if loops else Strided(tuple(axes[::-1]), self.offset)


def _axis(count: Size, stride: Size) -> Axis:
    return () if count == 1 else ((count, stride),)


def _joined(axis: Axis) -> Axis:
    loops: list[CountAndStride] = []
    for count, stride in axis:
        continues = loops and loops[-1][1] == stride * count
        loops.append((loops.pop()[0] * count if continues else count, stride))
    return tuple(loops)


def _divided(dividend: Size, divisor: Size) -> Size | None:
    """The quotient, if it is always whole."""
    if 0 in (dividend, divisor):
        return None
    result = 1 if dividend == divisor else quotient(dividend, divisor)
    return result if result * divisor == dividend else None
