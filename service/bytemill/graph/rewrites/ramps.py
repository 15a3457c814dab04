"""Recognizes tensors of positions, from which exporters build their masks, however they are shifted and shaped."""

from typing import NamedTuple

from bytemill.graph.builders.folding import is_known, sizes_of
from bytemill.graph.ir.nodes import INT64, Node
from bytemill.graph.primitives.elementwise import Function
from bytemill.graph.primitives.indexing import Iota
from bytemill.graph.primitives.movement import Expand, Reshape
from bytemill.graph.sizes.dims import Size, Sizes

_DEEPEST = 6


class Ramp(NamedTuple):
    """An int64 tensor that grows evenly along each axis, by these `steps`. An axis of size 1 has a step of 0."""

    start: Size
    steps: Sizes

    def plus(self, other: "Ramp", sign: int = 1) -> "Ramp":
        pairs = zip(self.steps, other.steps, strict=True)
        return Ramp(self.start + other.start * sign, tuple(own + step * sign for own, step in pairs))


def long_axes(shape: Sizes) -> Sizes:
    return tuple(size for size in shape if size != 1)


def ramp_of(node: Node, depth: int = 0) -> Ramp | None:
    if node.dtype != INT64 or depth > _DEEPEST:
        return None
    if is_known(node) and not long_axes(node.shape):
        return Ramp(sizes_of(node).item(), (0,) * node.rank)
    match node:
        case Node(Iota()):
            return Ramp(0, (int(node.shape != (1,)),))
        case Node(Expand(), (x,)):
            return _broadcast(x, node, depth)
        case Node(Reshape(), (x,)) if long_axes(x.shape) == long_axes(node.shape) and (ramp := ramp_of(x, depth + 1)):
            kept = (step for step, size in zip(ramp.steps, x.shape, strict=True) if size != 1)
            return Ramp(ramp.start, tuple(0 if size == 1 else next(kept) for size in node.shape))
        case Node(Function("add" | "sub" | "mul" as function), (a, b)):
            if (left := _broadcast(a, node, depth)) and (right := _broadcast(b, node, depth)):
                if function != "mul":
                    return left.plus(right, 1 if function == "add" else -1)
                if not any(right.steps):
                    return Ramp(left.start * right.start, tuple(step * right.start for step in left.steps))
    return None


def difference_in(node: Node) -> Ramp | None:
    """The first operand of a subtraction or a comparison, less the second."""
    left, right = (_broadcast(x, node, 0) for x in node.inputs)
    return left and right and left.plus(right, -1)


def _broadcast(x: Node, user: Node, depth: int) -> Ramp | None:
    is_certain = all(size in (1, wanted) for size, wanted in zip(x.shape[::-1], user.shape[::-1], strict=False))
    ramp = ramp_of(x, depth + 1) if is_certain else None
    return ramp and Ramp(ramp.start, (0,) * (user.rank - x.rank) + ramp.steps)
