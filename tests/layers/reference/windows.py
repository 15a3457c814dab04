"""Sliding windows as index arithmetic. No padded copy is made, so pads may be of any size."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .arithmetic import Array

PerAxis = int | Sequence[int]


@dataclass(frozen=True)
class Axis:
    """How a window slides along one spatial axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    ceil_mode: bool

    @property
    def slack(self) -> int:
        """How far the first window can move inside the padded input."""
        return self.before + self.size + self.after - (self.kernel - 1) * self.dilation - 1

    @property
    def outputs(self) -> int:
        if not self.ceil_mode:
            return self.slack // self.stride + 1
        last = -(-self.slack // self.stride)
        return last if last * self.stride >= self.before + self.size else last + 1

    @property
    def positions(self) -> Array:
        """The input index that each tap of each window reads, as [kernel, outputs]."""
        starts = np.arange(self.outputs) * self.stride - self.before
        return np.add.outer(np.arange(self.kernel) * self.dilation, starts)

    @property
    def in_input(self) -> Array:
        return (self.positions >= 0) & (self.positions < self.size)

    @property
    def in_padded_input(self) -> Array:
        return self.positions < self.size + self.after


def slide(
    sizes: Sequence[int],
    kernel: Sequence[int],
    strides: PerAxis = 1,
    pads: PerAxis = 0,
    dilations: PerAxis = 1,
    ceil_mode: bool = False,
) -> list[Axis]:
    """Describe each spatial axis. A kernel size of -1 is the whole axis, unpadded."""
    rank = len(kernel)
    stride, dilation = (np.broadcast_to(value, rank).tolist() for value in (strides, dilations))
    pad = np.broadcast_to(pads, 2 * rank).tolist()
    return [
        Axis(size, size, 1, 1, 0, 0, False)
        if kernel[i] == -1
        else Axis(size, kernel[i], stride[i], dilation[i], pad[i], pad[rank + i], ceil_mode)
        for i, size in enumerate(sizes)
    ]


def output_shape(x: Array, axes: Sequence[Axis], channels: int) -> tuple[int, ...]:
    return (len(x), *(axis.outputs for axis in axes), channels)


def taps(x: Array, axes: Sequence[Axis], padding: float) -> Iterator[Array]:
    """Yield what each tap sees in every window, in row-major order of the taps."""
    # One more element at the end of each axis stands for all of its padding.
    bordered = np.pad(x, [(0, 0), *[(0, 1)] * len(axes), (0, 0)], constant_values=padding)
    indices = [np.where(axis.in_input, axis.positions, axis.size) for axis in axes]
    for tap in itertools.product(*indices):
        yield bordered[:, *np.ix_(*tap)]
