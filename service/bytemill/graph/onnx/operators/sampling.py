"""Operators that read an image at computed positions: grids, boxes and deformable convolution."""

import math
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant, make
from bytemill.graph.ir.nodes import FLOAT32, INT64, Node, check_operand
from bytemill.graph.onnx.operators.convolution import convolve, spatial_input, window_of
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.movement import Concat
from bytemill.graph.primitives.sampling import BoxPool, GridSample
from bytemill.graph.primitives.windows import Window
from bytemill.graph.sizes.dims import Size, known, may_equal, may_match, product, show

MAX_BIN_SAMPLES = 2**15


@operator("GridSample")
def grid_sample(node: OnnxNode) -> Node:
    x, grid = spatial_input(node.real()), node.real(1)
    if x.rank > 5:
        raise UnsupportedModel(f"it has {x.rank - 2} spatial axes; at most 3 are supported")
    if grid.rank != x.rank:
        raise InvalidArgument(f"the grid is {show(grid.shape)}; it must have {x.rank} axes")
    op = GridSample(
        node.choice("mode", ("linear", "nearest", "cubic", "bilinear", "bicubic")).removeprefix("bi"),
        node.choice("padding_mode", ("zeros", "border", "reflection")),
        node.flag("align_corners"),
    )
    return build.channels_first(make(op, x, grid))


def _ramp(size: Size, axes_after: int) -> Node:
    return build.cast(build.iota(size, 0, 1 + axes_after), FLOAT32)


def _centres(size: Size, axes_after: int, align_corners: bool) -> Node:
    """The pixels of an axis, on the scale that runs from -1 to 1."""
    last = build.size_tensor(size - 1, FLOAT32)
    from_middle = build.apply("sub", build.apply("mul", _ramp(size, axes_after), 2), last)
    return build.apply(
        "div", from_middle, build.apply("at_least", last, 1) if align_corners else build.apply("add", last, 1)
    )


@operator("AffineGrid")
def affine_grid(node: OnnxNode) -> Node:
    theta, sizes = node.real(), node.required_sizes("size", 1)
    rank = len(sizes) - 2
    if rank not in (2, 3) or not may_match(theta.shape, (sizes[0], rank, rank + 1)):
        raise InvalidArgument(f"a theta of {show(theta.shape)} does not fit the size {show(sizes)}")
    # Each coordinate is computed as a plane. Column 0 of theta goes with the last axis.
    columns = [
        build.reshape(build.slice_axis(theta, 2, i, i + 1), (theta.shape[0], rank, *(1,) * rank))
        for i in range(rank + 1)
    ]
    align_corners = node.flag("align_corners")
    terms = [build.apply("mul", columns[i], _centres(sizes[-1 - i], i, align_corners)) for i in range(rank)]
    return build.channels_last(reduce(partial(build.apply, "add"), reversed(terms), columns[-1]))


def _bins(bins: tuple[int, ...]) -> tuple[int, ...]:
    if len(bins) != 2 or min(bins) < 1:
        raise InvalidArgument(f"the output of each box is {show(bins)}; it must be 2 sizes of 1 or more")
    return bins


@operator("RoiAlign")
def roi_align(node: OnnxNode) -> Node:
    samples = max(node.attribute("sampling_ratio", 0), 0)
    if samples > MAX_BIN_SAMPLES:
        raise UnsupportedModel(f"sampling_ratio is {samples}; at most {MAX_BIN_SAMPLES} is supported")
    coordinates = ("half_pixel", "output_half_pixel")[:: 1 if node.opset >= 16 else -1]
    op = BoxPool(
        "average" if node.choice("mode", ("avg", "max")) == "avg" else "max",
        _bins((node.attribute("output_height", 1), node.attribute("output_width", 1))),
        node.attribute("spatial_scale", 1.0),
        samples,
        node.choice("coordinate_transformation_mode", coordinates) == "half_pixel",
    )
    return build.channels_first(make(op, spatial_input(node.real()), node.real(1), node.input(2)))


@operator("MaxRoiPool")
def max_roi_pool(node: OnnxNode) -> Node:
    boxes = node.real(1)
    if boxes.rank != 2 or not may_equal(boxes.shape[1], 5):
        raise InvalidArgument(f"rois is {show(boxes.shape)}; it must be [?, 5]")
    op = BoxPool("pool", _bins(known(node.required_sizes("pooled_shape"))), node.attribute("spatial_scale", 1.0))
    images = build.cast(build.pick(boxes, 1, 0), INT64)
    return build.channels_first(make(op, spatial_input(node.real()), build.slice_axis(boxes, 1, 1, build.END), images))


def _deformed_grid(offsets: Node, window: Window) -> Node:
    """From offsets of [images, taps, axes, *positions] to a grid of [images, *positions, taps, axes], in pixels."""
    rank, coordinates = len(window.kernel), []
    in_kernel = np.indices(window.kernel).reshape(rank, -1, *(1,) * (rank + 1))
    for axis in reversed(range(rank)):
        starts = build.apply("mul", _ramp(offsets.shape[3 + axis], rank - 1 - axis), window.strides[axis])
        taps = constant(in_kernel[axis] * window.dilations[axis] - known(window.pads)[axis], FLOAT32)
        coordinates.append(
            build.apply("add", build.slice_axis(offsets, 2, axis, axis + 1), build.apply("add", starts, taps))
        )
    return build.transpose(make(Concat(2), *coordinates), (0, *range(3, 3 + rank), 1, 2))


@operator("DeformConv")
def deform_conv(node: OnnxNode) -> Node:
    """Samples each tap of each window, and convolves those rows of taps."""
    x, weights, offsets, mask = node.real(), node.real(1), node.real(2), node.optional(4) and node.real(4)
    last = spatial_input(x)
    window = window_of(node, x.shape[2:], known(weights.shape[2:]))
    batch, *positions, channels = window.output_shape(last.shape, x.shape[1])
    groups, rank, taps = node.attribute("offset_group", 1), len(positions), math.prod(window.kernel)
    if groups < 1 or taps > MAX_BIN_SAMPLES:
        raise InvalidArgument(f"it needs a positive offset_group, and a kernel of at most {MAX_BIN_SAMPLES} taps")
    check_operand("offset", offsets, (batch, groups * taps * rank, *positions))
    if mask:
        check_operand("mask", mask, (batch, groups * taps, *positions))

    # Each group of channels that shares its offsets counts as an image.
    images, pixels = batch * groups, product(positions)
    by_group = build.channels_last(build.reshape(x, (images, channels // groups, *x.shape[2:])))
    grid = _deformed_grid(build.reshape(offsets, (images, taps, rank, *positions)), window)
    samples = build.reshape(
        make(GridSample(in_pixels=True), by_group, grid), (batch, groups, pixels, taps, channels // groups)
    )
    if mask:
        mask = build.transpose(build.reshape(mask, (batch, groups, taps, pixels, 1)), (0, 1, 3, 2, 4))
        samples = build.apply("mul", samples, mask)
    rows = build.reshape(build.transpose(samples, (0, 1, 4, 2, 3)), (batch, channels, pixels, taps))
    flat = replace(node, attributes={"group": node.attribute("group", 1)})
    y = convolve(flat, rows, build.reshape(weights, (*weights.shape[:2], 1, taps)), node.optional(3) and node.real(3))
    return build.reshape(y, (batch, weights.shape[0], *positions))
