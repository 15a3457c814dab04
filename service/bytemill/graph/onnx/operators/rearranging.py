"""Operators that select, join or repeat elements."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import cast, get_args

from bytemill.errors import InvalidArgument
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant, is_constant, make, value_of
from bytemill.graph.ir.nodes import Node
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.indexing import Gather
from bytemill.graph.primitives.movement import Concat
from bytemill.graph.primitives.padding import Pad, PadMode
from bytemill.graph.sizes.dims import Dim, Size, formula, found_names, known, may_equal
from bytemill.graph.sizes.signs import never_negative


@operator("Transpose")
def transpose(node: OnnxNode) -> Node:
    x = node.input()
    return build.transpose(x, known(node.sizes("perm") or range(x.rank)[::-1]))


@operator("Expand")
def expand(node: OnnxNode) -> Node:
    return build.expand(node.input(), node.required_sizes("shape", 1))


@operator("Concat")
def concat(node: OnnxNode) -> Node:
    axis = node.axis(node.input().rank, default=0)
    return make(Concat(axis), *node.all_inputs())


@operator("Slice")
def slice_node(node: OnnxNode) -> Node:
    x = node.input()
    starts, stops = node.required_sizes("starts", 1), node.required_sizes("ends", 2)
    axes = node.axes(x.rank, 3) or range(min(len(starts), x.rank))
    steps = known(node.sizes("steps", 4) or (1,) * len(starts))
    if not len(starts) == len(stops) == len(axes) == len(steps) or 0 in steps:
        raise InvalidArgument("starts, ends, axes and steps must be equally long, with no step of 0")
    bounds = {}
    for axis, start, stop, step in zip(axes, starts, stops, steps, strict=True):
        to_end = stop == x.shape[axis] or (isinstance(stop, int) and stop >= 2**31 - 1)
        if step < 0 and not never_negative(start + 1):
            # Going backward from before the first element, ONNX starts at that element, where Python takes nothing.
            start = formula("max", start, x.shape[axis] * -1)
        if not (start == 0 and to_end and step == 1):
            bounds[axis] = (start, stop, step)
    return build.sliced(x, bounds)


@operator("Split")
def split(node: OnnxNode) -> list[Node]:
    x = node.input()
    axis, count = node.axis(x.rank, default=0), node.output_count
    size = x.shape[axis]
    most = (size + count - 1) // count
    lengths = node.sizes("split", 1) or (most,) * (count - 1) + (size - most * (count - 1),)
    if len(lengths) != count:
        raise InvalidArgument(f"it has {count} outputs, and lengths for {len(lengths)}")
    return split_axis(node, x, axis, lengths)


def split_axis(node: OnnxNode, x: Node, axis: int, lengths: Sequence[Size]) -> list[Node]:
    size = x.shape[axis]
    edges: list[Size] = list(accumulate(lengths, initial=0))
    if any(isinstance(length, int) and length < 0 for length in lengths) or not may_equal(edges[-1], size):
        raise InvalidArgument(f"cannot split {size} into parts of {list(lengths)}")
    if any(map(found_names, lengths)):
        for fits in (*(formula("less_equal", 0, length) for length in lengths), formula("equal", edges[-1], size)):
            node.decisions.require(fits, "the lengths of a Split must add up to its axis, with none negative")
    return [build.slice_axis(x, axis, start, stop) for start, stop in pairwise(edges)]


@operator("Pad")
def pad(node: OnnxNode) -> Node:
    x, pads = node.input(), node.required_sizes("pads", 1)
    axes = node.axes(x.rank, 3) or range(x.rank)
    mode = node.attribute("mode", "constant")
    if len(pads) != 2 * len(axes) or mode not in get_args(PadMode):
        raise InvalidArgument(f"it needs {2 * len(axes)} pads and a mode in {get_args(PadMode)}")
    widths: list[tuple[Size, Size]] = [(0, 0)] * x.rank
    bounds = {}
    for axis, *pair in zip(axes, pads, pads[len(axes) :], strict=False):
        before, after = (0 if isinstance(width, Dim) else max(-width, 0) for width in pair)
        if before or after:  # a negative pad crops
            bounds[axis] = (before, -after or build.END, 1)
        widths[axis] = (pair[0] + before, pair[1] + after)

    def padded(x: Node) -> Node:
        if all(pair == (0, 0) for pair in widths):
            return x
        value = node.optional(2) or constant(node.attribute("value", 0.0), x.dtype)
        return make(Pad(tuple(widths), cast(PadMode, mode)), x, build.reshape(value, ()))

    # A crop may reach into constant padding; the other modes repeat what the crop leaves.
    return build.sliced(padded(x), bounds) if mode == "constant" else padded(build.sliced(x, bounds))


@operator("Gather")
def gather(node: OnnxNode) -> Node:
    x, indices = node.input(0), node.input(1)
    axis = node.axis(x.rank, default=0)
    size = x.shape[axis]
    if is_constant(indices) and isinstance(size, int):
        values = value_of(indices)
        if (wrong := values[(values < -size) | (values >= size)]).size:
            raise InvalidArgument(f"index {wrong[0]} is outside an axis of {size}")
    return make(Gather(axis), x, indices)
