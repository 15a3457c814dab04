"""Integer and float32 convolution."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .arithmetic import Array, Bounds, clamp, fma, quantize, relu, saturate
from .windows import PerAxis, output_shape, slide, taps


def to_oihw(weight: Array, layout: str) -> Array:
    if layout == "ghwio":
        by_group = np.moveaxis(weight, -1, 1)
        weight = by_group.reshape(-1, *by_group.shape[2:])
    return weight if layout == "oihw" else np.moveaxis(weight, -1, 1)


def from_oihw(weight: Array, layout: str, groups: int) -> Array:
    if layout == "oihw":
        return weight
    weight = np.moveaxis(weight, 1, -1)
    if layout == "ghwio":
        weight = np.moveaxis(weight.reshape(groups, -1, *weight.shape[1:]), 1, -1)
    return np.ascontiguousarray(weight)


def by_tap(weight: Array, groups: int) -> Array:
    """Turn oihw weights into [taps, groups, input channel of the group, output channel of it]."""
    outputs, depth, *kernel = weight.shape
    grouped = weight.reshape(groups, outputs // groups, depth, math.prod(kernel))
    return np.ascontiguousarray(grouped.transpose(3, 0, 2, 1))


@dataclass(frozen=True)
class Conv:
    weight: Array
    bias: Array | None = None
    _: KW_ONLY
    weight_layout: str = "oihw"
    weight_scale: Any = 1.0
    weight_zero_point: Any = 0
    input_dtype: str = "uint8"
    input_scale: float = 1.0
    input_zero_point: int = 0
    output_dtype: str = "uint8"
    output_scale: float = 1.0
    output_zero_point: int = 0
    strides: PerAxis = 1
    pads: PerAxis = 0
    dilations: PerAxis = 1
    groups: int = 1
    post_ops: Sequence[str] = ()
    residual_dtype: str | None = None
    residual_scale: float | None = None
    residual_zero_point: int | None = None
    rounding: str = "nearest"
    clamp: Bounds | None = None
    clamp_before_sum: Bounds | None = None

    @np.errstate(all="ignore")
    def __call__(self, x: Array, residual: Array | None = None) -> Array:
        acc, float_bias = self.products(x), None
        if self.bias is not None and self.bias.dtype == np.float32:
            float_bias = self.bias / np.float32(self.output_scale)
        elif self.bias is not None:
            acc = acc + self.bias
        scale = np.float32(self.input_scale) * np.asarray(self.weight_scale, np.float32)
        multiplier = scale / np.float32(self.output_scale)

        only_sums = float_bias is None and not self.post_ops and self.clamp is None
        if self.output_dtype == "int32" and only_sums and np.all(multiplier == 1):
            return saturate(acc + self.output_zero_point, np.int32)
        v = acc.astype(np.float32) * multiplier
        v = self.after_post_ops(v if float_bias is None else v + float_bias, residual)
        if self.output_dtype == "float32":
            return v
        return quantize(v, self.output_zero_point, self.output_dtype, self.rounding)

    def products(self, x: Array) -> Array:
        """Each window's sum, as int64. float64 holds it exactly, and multiplies faster."""
        weight = to_oihw(self.weight, self.weight_layout).astype(np.float64)
        weight -= np.reshape(self.weight_zero_point, (-1, *[1] * (weight.ndim - 1)))
        axes = slide(x.shape[1:-1], weight.shape[2:], self.strides, self.pads, self.dilations)
        shape = output_shape(x, axes, len(weight))
        pixels = math.prod(shape[:-1])
        sums = np.zeros((self.groups, pixels, len(weight) // self.groups))
        centred = x.astype(np.int16) - int(self.input_zero_point)
        for seen, matrices in zip(taps(centred, axes, 0), by_tap(weight, self.groups), strict=True):
            grouped = seen.reshape(pixels, self.groups, weight.shape[1]).swapaxes(0, 1)
            sums += np.ascontiguousarray(grouped, np.float64) @ matrices
        return sums.swapaxes(0, 1).reshape(shape).astype(np.int64)

    def after_post_ops(self, v: Array, residual: Array | None) -> Array:
        for post_op in self.post_ops:
            if post_op == "relu":
                v = relu(v)
            else:
                assert residual is not None
                v = clamp(v, self.clamp_before_sum) + self.in_output_units(residual)
        return clamp(v, self.clamp)

    def in_output_units(self, residual: Array) -> Array:
        scale, zero_point = self.residual_scale, self.residual_zero_point
        scale = self.output_scale if scale is None else scale
        zero_point = self.output_zero_point if zero_point is None else zero_point
        centred = residual.astype(np.float32) - np.float32(zero_point)
        return centred * (np.float32(scale) / np.float32(self.output_scale))


@dataclass(frozen=True)
class FloatConv:
    weight: Array
    bias: Array | None = None
    _: KW_ONLY
    strides: PerAxis = 1
    pads: PerAxis = 0
    dilations: PerAxis = 1
    groups: int = 1
    add_residual: bool = False
    clamp: Bounds | None = None

    @np.errstate(all="ignore")
    def __call__(self, x: Array, residual: Array | None = None) -> Array:
        outputs, depth, *kernel = self.weight.shape
        axes = slide(x.shape[1:-1], kernel, self.strides, self.pads, self.dilations)
        shape = output_shape(x, axes, outputs)
        v: Array = np.zeros((math.prod(shape[:-1]), self.groups, outputs // self.groups), "float32")
        for seen, matrices in zip(taps(x, axes, 0), by_tap(self.weight, self.groups), strict=True):
            grouped = seen.reshape(len(v), self.groups, depth, 1)
            for channel in range(depth):
                v = fma(grouped[:, :, channel], matrices[:, channel], v)
        v = v.reshape(shape)
        for addend in (self.bias, residual):
            if addend is not None:
                v = v + addend
        return clamp(v, self.clamp)
