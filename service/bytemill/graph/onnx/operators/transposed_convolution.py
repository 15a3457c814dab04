"""ConvTranspose, as ordinary convolutions whose results are interleaved.

With a stride of s, tap k of the kernel only ever reaches the output positions whose phase, the position modulo s, is
k % s. So each phase is a convolution of the input with every s-th tap, and no product is spent on an inserted zero.
Phases with equally many taps become the channels of one convolution. Those are layers like any other, in int8 too.
"""

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from bytemill.binding.packed import Weights
from bytemill.errors import InvalidArgument
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import is_constant, make
from bytemill.graph.ir.nodes import Node
from bytemill.graph.onnx.operators.convolution import add_bias, groups_of, spatial_input, weights_of, window_of
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.interleave import Interleave, Phases
from bytemill.graph.primitives.on_matrices import MatMul
from bytemill.graph.primitives.patches import Fold
from bytemill.graph.primitives.product import Product
from bytemill.graph.primitives.windows import Window
from bytemill.graph.sizes import dims
from bytemill.graph.sizes.dims import Dim, Size, Sizes, formula, known, may_equal, show
from bytemill.tensors import Array

# Up to so many phases, a grouped layer takes one convolution for each, which keeps a depthwise one depthwise.
_MOST_SEPARATE_PHASES = 9
# How many times larger the zeros of a dilation, or of a stride longer than the kernel, may make the weights.
_MOST_GROWTH = 8


@dataclass(frozen=True)
class _Axis:
    """Tap k of input position i reaches output position `i * stride + k * dilation - crop`."""

    input: Size
    output: Size
    kernel: int
    stride: int
    dilation: int
    crop: Size

    @property
    def spread_kernel(self) -> int:
        """The kernel's size with zeros between dilated taps, and after them until each phase has a tap."""
        return self.kernel if self.stride == 1 else max((self.kernel - 1) * self.dilation + 1, self.stride)

    def phase_ranges(self, separate: bool) -> list[range]:
        if separate:
            return [range(phase, phase + 1) for phase in range(self.stride)]
        longer = self.spread_kernel % self.stride
        return [phases for phases in (range(longer), range(longer, self.stride)) if phases]

    def taps(self, phases: range) -> Array:
        """[phases, taps]: the spread kernel's taps for each phase, reversed as a convolution wants them."""
        return np.add.outer(phases, range(0, self.spread_kernel - phases[0], self.stride)[::-1])

    def window(self, phases: range) -> tuple[Size, Size, int, Phases]:
        """The convolution's pads and dilation, and where its results go. The pads let it reach both ends."""
        dilation = self.dilation if self.stride == 1 else 1
        reach = (self.taps(phases).shape[1] - 1) * dilation
        lowest = (self.crop - phases[-1] + self.stride - 1) // self.stride
        highest = (self.output - self.input * self.stride + self.stride - 1 + self.crop - phases[0]) // self.stride
        before = formula("max", reach - lowest, 0)
        after = formula("max", highest, formula("max", reach - before, 0))
        return before, after, dilation, Phases(phases[0] - self.crop + (reach - before) * self.stride, len(phases))


def _axes_of(node: OnnxNode, sizes: Sizes, window: Window) -> list[_Axis]:
    rank, auto_pad = len(sizes), node.attribute("auto_pad", "NOTSET")
    extras, wanted = known(node.sizes("output_padding") or (0,) * rank), node.sizes("output_shape")
    if len(extras) != rank or not all(0 <= extra < 2**31 for extra in extras):
        raise InvalidArgument(f"output_padding is {show(extras)}, not {rank} sizes of 0 or more")
    if wanted and (len(wanted) not in (rank, rank + 2) or not all(0 < size < 2**31 for size in known(wanted[-rank:]))):
        raise InvalidArgument(f"output_shape is {show(wanted)}, not {rank} sizes of 1 or more")
    axes = []
    for axis, (size, kernel, stride, dilation) in enumerate(
        zip(sizes, window.kernel, window.strides, window.dilations, strict=True)
    ):
        whole = (size - 1) * stride + (kernel - 1) * dilation + 1 + extras[axis]
        if wanted or auto_pad.startswith("SAME"):
            output = wanted[axis - rank] if wanted else size * stride
            excess = formula("max", whole - output, 0)
            crop = excess // 2 if auto_pad == "SAME_UPPER" else excess - excess // 2
        else:
            crop = window.pads[axis]
            output = whole - crop - window.pads[axis + rank]
        if not isinstance(output, Dim) and output < 1:
            raise InvalidArgument(f"its pads leave nothing of spatial axis {axis}")
        axes.append(_Axis(size, output, kernel, stride, dilation, crop))
    return axes


def _spread(weights: Weights, axes: list[_Axis], groups: int) -> Weights:
    """From [filters in a group, channels, *kernel] to [groups, filters in a group, channels in a group, *spread]."""
    filters, channels = weights.values.shape[:2]
    shape = (filters, channels, *(axis.spread_kernel for axis in axes))
    spread = np.zeros(shape, weights.values.dtype)
    if weights.zero_point is not None:
        spread.T[...] = weights.zero_point
    steps = [1 if axis.stride == 1 else axis.dilation for axis in axes]
    taps = [slice(0, axis.kernel * step, step) for axis, step in zip(axes, steps, strict=True)]
    spread[:, :, *taps] = weights.values
    return replace(weights, values=spread.reshape(filters, groups, -1, *shape[2:]).swapaxes(0, 1))


def _for_phases(values: Array, per_filter: Weights, groups: int, phases: int) -> Weights:
    """`values` with the scales and zero points of `per_filter`, for filters ordered as [groups, phases, the rest]."""
    scale, zero_point = (
        None if x is None else _repeated(x, groups, phases) for x in (per_filter.scale, per_filter.zero_point)
    )
    return Weights(values, scale, zero_point)


def _repeated(values: Array, groups: int, phases: int) -> Array:
    return np.tile(values.reshape(groups, -1), phases).ravel()


def _phase_conv(x: Node, spread: Weights, bias: Weights | None, taps: list[Array], window: Window) -> Node:
    """[batch, *positions, phases * filters]."""
    rank, (groups, filters, channels) = len(taps), spread.values.shape[:3]
    phases, values = math.prod(map(len, taps)), spread.values
    for axis, picked in enumerate(taps):
        values = values.take(picked, 3 + 2 * axis)
    values = values.transpose(0, *range(3, 3 + 2 * rank, 2), 1, 2, *range(4, 4 + 2 * rank, 2))
    weights = _for_phases(values.reshape(-1, channels, *window.kernel), spread, 1, groups * phases)
    bias = bias and _for_phases(_repeated(bias.values, groups, phases), bias, groups, phases)
    y = make(Product(weights, bias, groups, window=window), x)
    if groups == 1 or phases == 1:
        return y
    by_group = build.reshape(y, (y.shape[0], dims.product(y.shape[1:-1]), groups, phases, filters))
    return build.reshape(build.transpose(by_group, (0, 1, 3, 2, 4)), y.shape)


def _by_phases(x: Node, weights: Weights, bias: Weights | None, axes: list[_Axis], groups: int) -> Node:
    spread, strides = _spread(weights, axes, groups), tuple(axis.stride for axis in axes)
    separate = groups > 1 and math.prod(strides) <= _MOST_SEPARATE_PHASES
    results, parts = [], []
    for ranges in product(*(axis.phase_ranges(separate) for axis in axes)):
        taps = list(map(_Axis.taps, axes, ranges))
        befores, afters, dilations, part = zip(*map(_Axis.window, axes, ranges), strict=True)
        window = Window(tuple(picked.shape[1] for picked in taps), (1,) * len(axes), befores + afters, dilations)
        results.append(_phase_conv(x, spread, bias, taps, window))
        parts.append(part)
    sizes = tuple(axis.output for axis in axes)
    if set(strides) == {1} and results[0].shape[1:-1] == sizes and all(phases.first == 0 for phases in parts[0]):
        return results[0]
    return make(Interleave(sizes, strides, tuple(parts)), *results)


def _by_product(x: Node, weights: Node, axes: list[_Axis], window: Window, groups: int) -> Node:
    """The general way: each pixel's whole patch by one matrix product, and then the patches added up."""
    batch, (channels, filters) = x.shape[0], weights.shape[:2]
    taps, pixels = math.prod(window.kernel), dims.product(x.shape[2:])
    matrices = build.transpose(build.reshape(weights, (groups, channels // groups, filters * taps)), (0, 2, 1))
    columns = build.reshape(x, (batch, groups, channels // groups, pixels))
    patches = make(MatMul(), build.expand(matrices, (batch, 1, 1, 1)), columns)
    patches = build.reshape(patches, (batch, groups * filters * taps, *x.shape[2:]))
    window = replace(window, pads=tuple(axis.crop for axis in axes) * 2)
    return make(Fold(window, tuple(axis.output for axis in axes)), patches)


@operator("ConvTranspose")
def conv_transpose(node: OnnxNode) -> Node:
    x, weights, bias, groups = node.real(), node.real(1), node.optional(2) and node.real(2), groups_of(node)
    last = spatial_input(x)
    window = window_of(node, x.shape[2:], known(weights.shape[2:]))
    channels, filters = known(weights.shape[:2])
    if not may_equal(x.shape[1], channels) or channels % groups:
        raise InvalidArgument(f"weights of {show(weights.shape)} in {groups} groups do not fit {x.shape[1]} channels")
    if bias and bias.shape != (groups * filters,):
        raise InvalidArgument(f"the bias is {show(bias.shape)}, not [{groups * filters}]")
    axes = _axes_of(node, x.shape[2:], window)
    growth = math.prod(axis.spread_kernel for axis in axes) / math.prod(window.kernel)
    if not is_constant(weights) or growth > _MOST_GROWTH:
        return add_bias(_by_product(x, weights, axes, window, groups), bias)
    by_filter = weights_of(build.transpose(weights, (1, 0, *range(2, x.rank))))
    fixed_bias = weights_of(bias, "bias") if bias and is_constant(bias) else None
    y = build.channels_first(_by_phases(last, by_filter, fixed_bias, axes, groups))
    return y if fixed_bias else add_bias(y, bias)
