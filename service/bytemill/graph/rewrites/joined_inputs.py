"""Lets a convolution read its input straight from the tensors that a Concat or a Split would have copied.

In float, it also takes over a batch normalization and a Relu that come between, as in DenseNet.
"""

from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from bytemill.binding import machine
from bytemill.binding.product_forms import UNCLAMPED, Clamp, Joined
from bytemill.graph.builders.folding import constant, is_constant
from bytemill.graph.ir.nodes import FLOAT32, Node
from bytemill.graph.primitives.movement import Concat, Slice
from bytemill.graph.primitives.product import Product
from bytemill.graph.rewrites.clamps import chained, clamp_of
from bytemill.graph.rewrites.driver import Users
from bytemill.graph.rewrites.matching import with_vector
from bytemill.tensors import Array

_MOST_RANGES = 64


class _Range(NamedTuple):
    tensor: Node
    first: int
    channels: int


def join_conv_input(node: Node, users: Users) -> Node | None:
    conv = node.op
    if not isinstance(conv, Product) or conv.groups > 1 or node.rank < 2 or not _can_join(conv):
        return None
    x, *residuals = node.inputs
    channels = conv.shape.channels
    norm = None if conv.format == "int8" or conv.patch else _normalization_of(x, channels, users)
    source = norm.source if norm else x
    ranges = _ranges_of(source, 0, channels, _MOST_RANGES) if source.shape[-1] == channels else None
    # A layer with no window reads a stored tensor in place, so it gains nothing unless that tensor is then not stored.
    spares_a_pass = norm or users[x] == 1 or max(conv.window.kernel, default=1) > 1
    if not ranges or not spares_a_pass or ranges[0].tensor is x or any(is_constant(each.tensor) for each in ranges):
        return None
    parts = Joined(tuple(each[1:] for each in ranges), norm and norm.clamp)
    factors = [constant(norm.scale, FLOAT32), constant(norm.shift, FLOAT32)] if norm else []
    joined = Node(replace(conv, joined=parts), [*(each.tensor for each in ranges), *factors, *residuals], node.name)
    # A Concat may know a size that its first part leaves free, and the layer's algorithm was chosen by that size.
    return joined if joined.shape == node.shape else None


def merge_concats(node: Node, users: Users) -> Node | None:
    """Once the layers read around them, a chain of Concats is left with one reader each."""
    if not isinstance(node.op, Concat):
        return None
    inner = [isinstance(x.op, Concat) and x.op.axis == node.op.axis and users[x] == 1 for x in node.inputs]
    parts = [part for x, opens in zip(node.inputs, inner, strict=True) for part in (x.inputs if opens else [x])]
    return Node(node.op, parts, node.name) if any(inner) and len(parts) <= _MOST_RANGES else None


def _can_join(conv: Product) -> bool:
    if conv.joined or conv.couples_rows or conv.shape.channels == 1:
        return False
    # Without a dot product of bytes, int8 3x3 layers gain more from Winograd's algorithm, which needs a stored input.
    is_3x3 = conv.window.kernel[-2:] == (3, 3) and conv.window.strides[-2:] == (1, 1)
    return not (conv.format == "int8" and is_3x3 and machine.isa() == machine.plain_isa())


def _ranges_of(x: Node, first: int, channels: int, most: int) -> list[_Range]:
    """Some channels of x as at most `most` ranges of other tensors, looking through Concats and Slices."""
    done: list[_Range] = []
    waiting = [_Range(x, first, channels)]
    for _ in range(8 * most):  # bounds the cost of a file that nests them without end
        if not waiting:
            break
        next_range = waiting.pop()
        parts = _opened(next_range)
        if parts and len(done) + len(waiting) + len(parts) <= most:
            waiting += parts[::-1]
        elif done and done[-1].tensor is next_range.tensor and sum(done[-1][1:]) == next_range.first:
            done[-1] = done[-1]._replace(channels=done[-1].channels + next_range.channels)
        else:
            done.append(next_range)
    return done + waiting[::-1]


def _opened(whole: _Range) -> list[_Range]:
    """The same channels within the inputs of a Concat or a Slice of channels. Nothing for any other tensor."""
    x, first, end = whole.tensor, whole.first, whole.first + whole.channels
    widths = [width for part in x.inputs[:_MOST_RANGES] if part.rank and isinstance(width := part.shape[-1], int)]
    if len(widths) < len(x.inputs):
        return []
    match x.op:
        case Concat(axis) if axis == x.rank - 1:
            starts = accumulate(widths[:-1], initial=0)
            spans = [(max(first - at, 0), min(end - at, width)) for at, width in zip(starts, widths, strict=True)]
            return [
                _Range(part, low, high - low) for part, (low, high) in zip(x.inputs, spans, strict=True) if low < high
            ]
        case Slice((*others, (int(start), int(stop), 1))) if not any(others):
            return [_Range(x.inputs[0], range(widths[0])[start:stop].start + first, whole.channels)]
    return []


class _Normalization(NamedTuple):
    """clamp(source * scale + shift)."""

    source: Node
    scale: Array
    shift: Array
    clamp: Clamp


def _normalization_of(x: Node, channels: int, users: Users) -> _Normalization | None:
    """x as a function of another tensor, if nothing else reads the steps between them."""
    source, clamp = x, UNCLAMPED
    while users[source] == 1 and (earlier := clamp_of(source)):
        source, clamp = source.inputs[0], chained(earlier, clamp)
    scale, shift = np.ones(channels), np.full(channels, -0.0)  # adding -0 changes no number, not even a zero
    for name in ("add", "mul"):
        if users[source] == 1 and (step := with_vector(source, name)):
            source, (shift if name == "add" else scale)[:] = step.x, step.values
    return None if source is x else _Normalization(source, scale, shift, clamp)
