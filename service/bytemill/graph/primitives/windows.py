"""Primitives that slide a window over a channels-last tensor: convolution and pooling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bytemill.errors import InvalidArgument
from bytemill.graph.dims import Size, Sizes, formula, may_equal, show
from bytemill.graph.nodes import FLOAT16, FLOAT32, DType, Node, Op, Type
from bytemill.tensors import Array

Clamp = tuple[float, float]
UNCLAMPED: Clamp = (-math.inf, math.inf)
RELU: Clamp = (0.0, math.inf)


@dataclass(frozen=True)
class Quantization:
    """How one tensor's integers stand for real numbers."""

    dtype: DType
    scale: float = 1.0
    zero_point: int = 0


@dataclass(frozen=True, eq=False)
class Weights:
    """A constant as the file stores it. Integers have a scale and zero point per row of axis 0."""

    values: Array
    scale: Array | None = None
    zero_point: Array | None = None

    def real(self) -> Array:
        if self.scale is None or self.zero_point is None:
            return self.values.astype(np.float32, copy=False)
        column = (-1,) + (1,) * (self.values.ndim - 1)
        centred = self.values.astype(np.int32) - self.zero_point.reshape(column)
        result: Array = centred.astype(np.float32) * self.scale.reshape(column)
        return result


@dataclass(frozen=True)
class Window:
    """Per spatial axis; `pads` has all beginnings, then all ends. A kernel of -1 is the axis."""

    kernel: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    pads: Sizes = ()
    dilations: tuple[int, ...] = ()
    ceil_mode: bool = False

    def output_shape(self, shape: Sizes, channels: Size) -> Sizes:
        rank = len(self.kernel)
        if not shape or (rank and len(shape) != rank + 2):
            raise InvalidArgument(f"the input is {show(shape)}; it must have {rank + 2} axes")
        if not rank:
            return (*shape[:-1], channels)
        sizes = (self._positions(axis, size) for axis, size in enumerate(shape[1:-1]))
        return (shape[0], *sizes, channels)

    def _positions(self, axis: int, size: Size) -> Size:
        if self.kernel[axis] == -1:
            return 1
        stride, before, after = self.strides[axis], *self.pads[axis :: len(self.kernel)]
        span = (self.kernel[axis] - 1) * self.dilations[axis] + 1
        room = size + before + after - span
        # A last window that overhangs still counts under ceil_mode, if it starts within the input.
        count = (room + (stride - 1 if self.ceil_mode else 0)) // stride + 1
        if self.ceil_mode and (isinstance(count, int) or after != 0 or stride > span):
            count = formula("min", count, (size + before - 1) // stride + 1)
        if isinstance(count, int) and count < 1:
            raise InvalidArgument(
                f"the kernel spans {span} on spatial axis {axis}, more than the padded input's {room + span}"
            )
        return count


@dataclass(frozen=True, eq=False)
class Conv(Op):
    """(x[, residual]) -> clamp(clamp_before_sum(x * weights + bias) + residual), in real units.

    Weights are [K, C/groups, *kernel]. With no spatial axis it is a matrix product over x's last
    axis. A tensor without a quantization is float32.
    """

    weights: Weights
    bias: Weights | None = None
    window: Window = Window()
    groups: int = 1
    input: Quantization | None = None
    residual: Quantization | None = None
    output: Quantization | None = None
    clamp_before_sum: Clamp = UNCLAMPED
    clamp: Clamp = UNCLAMPED

    @property
    def arithmetic(self) -> Literal["int8", "float16", "float32"]:
        """Which kind of layer will run it."""
        if self.input:
            return "int8"
        half = self.weights.values.dtype == FLOAT16 and not self.window.kernel
        return "float16" if half else "float32"

    def infer(self, inputs: Sequence[Node]) -> Type:
        x = inputs[0]
        filters, per_group = self.weights.values.shape[:2]
        shape = self.window.output_shape(x.shape, filters)
        if not may_equal(x.shape[-1], per_group * self.groups):
            raise InvalidArgument(f"the input has {x.shape[-1]} channels; the weights take {per_group * self.groups}")
        if filters % self.groups:
            raise InvalidArgument(f"{filters} filters do not divide into {self.groups} groups")
        if self.bias and self.bias.values.shape != (filters,):
            raise InvalidArgument(f"the bias is {show(self.bias.values.shape)}, not [{filters}]")
        return self.output.dtype if self.output else FLOAT32, shape


@dataclass(frozen=True, eq=False)
class Pool(Op):
    kind: Literal["max", "average"]
    window: Window
    count_include_pad: bool = False
    input: Quantization | None = None
    output: Quantization | None = None

    def infer(self, inputs: Sequence[Node]) -> Type:
        (x,) = inputs
        return x.dtype, self.window.output_shape(x.shape, x.shape[-1])
