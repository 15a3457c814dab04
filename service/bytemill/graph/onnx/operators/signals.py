"""Fourier transforms, and the windows and filters that go with them.

A transform is a product with a matrix of sines and cosines, which runs on the tiles of any other product. A long one
is first split into two shorter ones. Complex numbers lie along a last axis of size 2.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import MAX_GROWTH, constant, make
from bytemill.graph.ir.nodes import FLOAT64, DType, Node
from bytemill.graph.onnx.operators.matrices import multiply
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, dtype_of, operator, positive_axis
from bytemill.graph.primitives.indexing import Gather
from bytemill.graph.primitives.movement import Concat
from bytemill.graph.sizes.dims import Size, formula, known, may_equal, show

_LONGEST_IN_ONE_PRODUCT = 512
_WINDOWS = {"HannWindow": (0.5, -0.5), "HammingWindow": (25 / 46, -21 / 46), "BlackmanWindow": (0.42, -0.5, 0.08)}


def _rotations(rows: Size, columns: Size, length: Size, inverse: bool, dtype: DType) -> Node:
    """[rows, 2, columns, 2]: what multiplying by exp(-2 pi i * row * column / length) does to 1 and to i."""
    angles = build.apply("mul", build.cast(build.iota(length, 0, 2), FLOAT64), 2 * math.pi * (1 if inverse else -1))
    angles = build.apply("div", angles, build.size_tensor(length, FLOAT64))
    cos, sin = (build.cast(build.apply(function, angles), dtype) for function in ("cos", "sin"))
    table = build.reshape(make(Concat(1), cos, sin, build.apply("mul", sin, -1), cos), (length, 2, 2))
    products = build.apply("mul", build.iota(rows, 0, 2), build.iota(columns, 1, 2))
    turns = build.apply("mod", products, build.size_tensor(length))
    return build.transpose(make(Gather(0), table, turns), (0, 2, 1, 3))


def _transform(x: Node, length: Size, count: Size, inverse: bool) -> Node:
    """The first `count` frequencies of [..., samples, 1 or 2], whose samples are followed by zeros up to `length`."""
    *batch, samples, parts = x.shape
    if isinstance(length, int) and length > _LONGEST_IN_ONE_PRODUCT:
        short = next(factor for factor in range(math.isqrt(min(length, 2**28)), 0, -1) if length % factor == 0)
        if short > 1:
            padded = build.pad_axis(x, x.rank - 2, length)
            return build.slice_axis(_in_two_steps(padded, short, inverse), x.rank - 2, 0, count)
    matrix = build.slice_axis(_rotations(samples, count, length, inverse, x.dtype), 1, 0, parts)
    y = multiply(build.reshape(x, (*batch, samples * parts)), build.reshape(matrix, (samples * parts, count * 2)))
    return build.reshape(y, (*batch, count, 2))


def _in_two_steps(x: Node, short: int, inverse: bool) -> Node:
    """Cooley and Tukey's split: transform the columns of the samples as a matrix, rotate each, and then the rows."""
    *batch, length, parts = x.shape
    first, long = len(batch), known([length])[0] // short
    swapped = (*range(first), first + 1, first, first + 2)
    columns = _transform(
        build.transpose(build.reshape(x, (*batch, short, long, parts)), swapped), short, short, inverse
    )
    rotations = _rotations(long, short, length, inverse, x.dtype)
    real, imaginary = (
        build.apply("mul", build.slice_axis(columns, first + 2, i, i + 1), build.pick(rotations, 1, i))
        for i in range(2)
    )
    rows = _transform(build.transpose(build.apply("add", real, imaginary), swapped), long, long, inverse)
    return build.reshape(build.transpose(rows, swapped), (*batch, length, 2))


def _on_signal(node: OnnxNode, x: Node, transform: Callable[[OnnxNode, Node], Node]) -> Sequence[Node]:
    """If the last axis is free, each request decides whether the signal is real or complex."""
    problem = f"the signal is {x.dtype} {show(x.shape)}; it must be floats, with a last axis of 1 or 2"
    if x.dtype.kind != "f" or x.rank < 2:
        raise InvalidArgument(problem)

    def with_parts(count: int) -> list[Node]:
        return [transform(node, build.reshape(x, (*x.shape[:-1], count)))]

    is_real, is_complex = (formula("equal", x.shape[-1], count) for count in (1, 2))
    node.decisions.require(formula("or", is_real, is_complex), problem)
    return node.decisions.either(is_real, partial(with_parts, 1), partial(with_parts, 2))


def _positive(name: str, size: Size) -> Size:
    if isinstance(size, int) and size < 1:
        raise InvalidArgument(f"{name} is {size}; it must be positive")
    return size


@operator("DFT")
def fourier_transform(node: OnnxNode) -> Sequence[Node]:
    return _on_signal(node, node.input(), _along_one_axis)


def _along_one_axis(node: OnnxNode, x: Node) -> Node:
    inverse, onesided = node.flag("inverse"), node.attribute("onesided", 0)
    usual_axis = node.attribute("axis", 1 if node.opset < 20 else -2)
    axis = positive_axis(int(node.constant(2, "axis").item()) if node.optional(2) else usual_axis, x.rank)
    if axis == x.rank - 1:
        raise InvalidArgument(f"axis {axis} is not one of the signal's in {show(x.shape)}")
    usual = (x.shape[axis] - 1) * 2 if onesided and inverse else x.shape[axis]
    length = _positive("the length", node.size("dft_length", 1) if node.optional(1) else usual)
    half = length // 2 + 1
    x, read = build.moved(x, axis, x.rank - 2), half if onesided and inverse else length
    x = x if x.shape[-2] == read else build.slice_axis(x, x.rank - 2, 0, read)
    if onesided and inverse:  # each frequency also stands for its mirror image, unless it is its own
        mirror = build.apply("mod", build.apply("mul", build.iota(x.shape[-2], 0, 2), 2), build.size_tensor(length))
        x = build.where(build.apply("equal", mirror, 0), x, build.apply("mul", x, 2))
    y = _transform(x, length, half if onesided and not inverse else length, inverse)
    y = build.slice_axis(y, y.rank - 1, 0, 1) if onesided and inverse else y
    y = build.apply("div", y, build.size_tensor(length, y.dtype)) if inverse else y
    return build.moved(y, y.rank - 2, axis)


@operator("STFT")
def short_time_fourier_transform(node: OnnxNode) -> Sequence[Node]:
    """PyTorch writes a real signal as [batch, samples]."""
    x = node.input()
    return _on_signal(node, build.reshape(x, (*x.shape, 1)) if x.rank == 2 else x, _frame_by_frame)


def _frame_by_frame(node: OnnxNode, x: Node) -> Node:
    window = node.optional(2)
    if x.rank != 3 or (window and window.rank != 1):
        raise InvalidArgument("the signal must have two or three axes, and the window one")
    usual = window.shape[0] if window else x.shape[1]
    length = _positive("frame_length", node.size("frame_length", 3) if node.optional(3) else usual)
    if window and not may_equal(length, usual):
        raise InvalidArgument(f"frame_length is {length}; it must be the window's length, {usual}")
    step = _positive("frame_step", node.size("frame_step", 1))
    room = x.shape[1] - length
    frames = formula("max", formula("floor_quotient", room, step) + 1, 0)
    starts = build.apply("mul", build.iota(frames, 0, 2), build.size_tensor(step))
    x = make(Gather(1), x, build.apply("add", starts, build.iota(length, 1, 2)))
    x = build.apply("mul", x, build.reshape(window, (length, 1))) if window else x
    return _transform(x, length, length // 2 + 1 if node.attribute("onesided", 1) else length, inverse=False)


@operator(*_WINDOWS)
def window_function(node: OnnxNode) -> Node:
    """A sum of cosines."""
    size, (mean, *amplitudes) = node.size("size", 0), _WINDOWS[node.op_type]
    if node.op_type == "HammingWindow" and node.opset >= 29:
        mean, amplitudes = node.attribute("alpha", 0.54), [-node.attribute("beta", 0.46)]
    period = build.size_tensor(size if node.attribute("periodic", 1) else size - 1, FLOAT64)
    turns, total = build.apply("div", build.cast(build.iota(size), FLOAT64), period), constant(mean, FLOAT64)
    for harmonic, amplitude in enumerate(amplitudes, 1):
        wave = build.apply("cos", build.apply("mul", turns, 2 * math.pi * harmonic))
        total = build.apply("add", build.apply("mul", wave, amplitude), total)
    return build.cast(total, dtype_of(node.attribute("output_datatype", 1)))


@operator("MelWeightMatrix")
def mel_weight_matrix(node: OnnxNode) -> Node:
    """A triangle for each band, whose corners are evenly spaced in log(1 + hertz / 700) and rounded down to a bin."""
    roles = ("num_mel_bins", "dft_length", "sample_rate", "lower_edge_hertz", "upper_edge_hertz")
    bands, length, rate, low, high = (node.constant(index, role).item() for index, role in enumerate(roles))
    if min(bands, length, rate) < 1 or not 0 <= low <= high:
        raise InvalidArgument("its sizes and its rate must be positive, and its edges in order")
    if bands > 2**12 or bands * length > MAX_GROWTH:
        raise UnsupportedModel(f"{bands:,} bands for a length of {length:,} are too many")
    low, high = math.log1p(low / 700), math.log1p(high / 700)
    hertz = (700 * math.expm1(low + (high - low) * corner / (bands + 2)) for corner in range(bands + 2))
    corners, bins = [(length + 1) * frequency // rate for frequency in hertz], np.arange(length // 2 + 1)
    columns = [
        np.minimum((bins - centre) / max(centre - left, 1), (centre - bins) / max(right - centre, 1))
        for (left, centre), (_, right) in pairwise(pairwise(corners))
    ]
    weights = constant(np.maximum(np.stack(columns, 1) + 1, 0))
    return build.cast(weights, dtype_of(node.attribute("output_datatype", 1)))
