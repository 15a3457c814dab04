"""Pooling over windows and over sequences."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import reduce
from itertools import pairwise

import numpy as np

from .arithmetic import Array, maximum, quantize
from .windows import Axis, PerAxis, output_shape, slide, taps


@dataclass(frozen=True)
class SequencePool:
    mode: str
    _: KW_ONLY
    pad_value: float = 0.0

    @np.errstate(all="ignore")
    def __call__(self, x: Array, offsets: Array) -> Array:
        y = np.full((len(offsets) - 1, x.shape[1]), self.pad_value, np.float32)
        for sequence, (start, end) in enumerate(pairwise(offsets)):
            if start < end:
                y[sequence] = self.pooled(x[start:end])
        return y

    def pooled(self, rows: Array) -> Array:
        if self.mode in ("first", "last"):
            return np.asarray(rows[0 if self.mode == "first" else -1])
        if self.mode == "max":
            return reduce(maximum, rows, np.asarray(rows[0]))
        total: Array = np.cumsum(rows, axis=0)[-1]  # np.sum would be free to add in pairs
        count = np.float32(len(rows))
        divisor = {"sum": np.float32(1), "average": count, "sqrt": np.sqrt(count)}[self.mode]
        return np.asarray(total * (np.float32(1) / divisor))


@dataclass(frozen=True)
class MaxPool:
    kernel: Sequence[int]
    _: KW_ONLY
    input_dtype: str = "float32"
    strides: PerAxis = 1
    pads: PerAxis = 0
    dilations: PerAxis = 1
    ceil_mode: bool = False

    @np.errstate(all="ignore")
    def __call__(self, x: Array) -> Array:
        sizes = x.shape[1:-1]
        axes = slide(sizes, self.kernel, self.strides, self.pads, self.dilations, self.ceil_mode)
        lowest = -np.inf if x.dtype == np.float32 else np.iinfo(x.dtype).min
        start = np.full(output_shape(x, axes, x.shape[-1]), lowest, x.dtype)
        return reduce(maximum, taps(x, axes, lowest), start)


@dataclass(frozen=True)
class AveragePool:
    kernel: Sequence[int]
    _: KW_ONLY
    input_dtype: str = "float32"
    strides: PerAxis = 1
    pads: PerAxis = 0
    ceil_mode: bool = False
    count_include_pad: bool = False
    input_scale: float = 1.0
    input_zero_point: int = 0
    output_scale: float = 1.0
    output_zero_point: int = 0

    @np.errstate(all="ignore")
    def __call__(self, x: Array) -> Array:
        axes = slide(x.shape[1:-1], self.kernel, self.strides, self.pads, 1, self.ceil_mode)
        if x.dtype == np.float32:
            return self.sums(x, axes) / self.counts(axes)
        sums = self.sums(x.astype(np.int64) - int(self.input_zero_point), axes)
        ratio = np.float32(self.input_scale) / np.float32(self.output_scale)
        v = sums.astype(np.float32) * ratio / self.counts(axes)
        return quantize(v, self.output_zero_point, x.dtype)

    def sums(self, x: Array, axes: Sequence[Axis]) -> Array:
        # A sum that starts at +0 is never -0, so adding the padding's zeros changes no bit.
        start: Array = np.zeros(output_shape(x, axes, x.shape[-1]), x.dtype)
        return reduce(np.add, taps(x, axes, 0), start)

    def counts(self, axes: Sequence[Axis]) -> Array:
        counted = [a.in_padded_input if self.count_include_pad else a.in_input for a in axes]
        counts = reduce(np.multiply.outer, [mask.sum(axis=0) for mask in counted])
        return np.asarray(counts, np.float32)[..., None]
