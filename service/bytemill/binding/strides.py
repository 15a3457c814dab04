"""Stride arithmetic for maps and views."""

from collections.abc import Iterable
from typing import NamedTuple

from bytemill.tensors import Shape


class Axis(NamedTuple):
    """One loop over several tensors at once, with each one's stride."""

    size: int
    strides: tuple[int, ...]


def contiguous_strides(shape: Shape) -> tuple[int, ...]:
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= size
    return tuple(reversed(strides))


def broadcast_strides(shape: Shape, rank: int) -> tuple[int, ...]:
    """The strides of a contiguous tensor within a result of `rank` axes: 0 where it repeats."""
    own = zip(shape, contiguous_strides(shape), strict=True)
    return (0,) * (rank - len(shape)) + tuple(0 if size == 1 else stride for size, stride in own)


def merged_axes(shape: Shape, strides: Iterable[tuple[int, ...]]) -> list[Axis]:
    """The fewest loops that visit the same elements in the same order."""
    axes: list[Axis] = []
    for size, *steps in zip(shape, *strides, strict=True):
        if size == 1:
            continue
        continues = axes and axes[-1].strides == tuple(step * size for step in steps)
        axes.append(Axis(size * (axes.pop().size if continues else 1), tuple(steps)))
    return axes


def at_least_two(axes: list[Axis], tensors: int) -> list[Axis]:
    """Kernels loop over the last two axes themselves."""
    return [Axis(1, (0,) * tensors)] * (2 - len(axes)) + axes
