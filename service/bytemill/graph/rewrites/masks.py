"""Simplifies the padding mask that the transformers library builds from indices, since its release 5.

It writes `(query >= 0) & mask[batch, key]` for every batch, query and key. That is the mask itself, repeated. Seeing so
keeps it small, and shows that no text reads another's, so that requests can merge.
"""

from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant, is_known, sizes_of
from bytemill.graph.ir.nodes import INT64, Node
from bytemill.graph.primitives.elementwise import Function
from bytemill.graph.primitives.gather import Gather
from bytemill.graph.primitives.indexing import GatherSlices, Iota
from bytemill.graph.primitives.movement import Concat, Expand, Reshape
from bytemill.graph.rewrites.driver import Users
from bytemill.graph.sizes.dims import Size, Sizes, product

_DEEPEST = 6


def _long_axes(shape: Sizes) -> Sizes:
    return tuple(size for size in shape if size != 1)


def _number(node: Node) -> Size | None:
    return sizes_of(node).item() if is_known(node) and not _long_axes(node.shape) else None


def _steps(node: Node, depth: int = 0) -> Sizes | None:
    """If the node starts at 0 and grows evenly along each axis: by how much. An axis of size 1 has 0."""
    if node.dtype != INT64 or depth > _DEEPEST:
        return None
    if _number(node) == 0:
        return (0,) * node.rank

    def broadcast_steps(x: Node) -> Sizes | None:
        is_certain = all(size in (1, wanted) for size, wanted in zip(x.shape[::-1], node.shape[::-1], strict=False))
        steps = _steps(x, depth + 1) if is_certain else None
        return None if steps is None else (0,) * (node.rank - x.rank) + steps

    match node:
        case Node(Iota()):
            return (int(node.shape != (1,)),)
        case Node(Expand(), (x,)):
            return broadcast_steps(x)
        case Node(Reshape(), (x,)) if _long_axes(x.shape) == _long_axes(node.shape) and (steps := _steps(x, depth + 1)):
            kept = (step for step, size in zip(steps, x.shape, strict=True) if size != 1)
            return tuple(0 if size == 1 else next(kept) for size in node.shape)
        case Node(Function("add"), (a, b)) if (left := broadcast_steps(a)) and (right := broadcast_steps(b)):
            return tuple(one + other for one, other in zip(left, right, strict=True))
        case Node(Function("mul"), (x, factor)) if (number := _number(factor)) is not None:
            steps = broadcast_steps(x)
            return steps and tuple(step * number for step in steps)
    return None


def drop_gather_of_everything(node: Node, users: Users) -> Node | None:
    """A gather that takes each element once, in order."""
    match node:
        case Node(Gather(0), (data, indices)):
            columns = [indices]
        case Node(GatherSlices(batch_axes=0), (data, Node(Concat(axis), parts) as indices)) if axis == indices.rank - 1:
            if any(part.shape != (*indices.shape[:-1], 1) for part in parts):
                return None
            columns = list(parts)
        case _:
            return None
    shape, sizes = columns[0].shape, data.shape[: len(columns)]
    steps = [_steps(column) for column in columns]
    if product(shape) != product(sizes) or (len(columns) > 1 and _long_axes(shape) != _long_axes(sizes)):
        return None
    flat = [0 if size == 1 else product(shape[axis + 1 :]) for axis, size in enumerate(shape)]
    if len(columns) == 1:
        wanted = [tuple(flat)]
    else:  # each column counts along one axis
        axes = (axis for axis, size in enumerate(shape) if size != 1)
        counted = [None if size == 1 else next(axes) for size in sizes]
        wanted = [tuple(int(axis == own) for axis in range(len(shape))) for own in counted]
    if steps != wanted:
        return None
    return build.reshape(data.inputs[0] if isinstance(data.op, Reshape) else data, node.shape)


def know_positions_are_not_negative(node: Node, users: Users) -> Node | None:
    match node:
        case Node(Function("less_equal"), (low, x)) if x.dtype == INT64 and build.scalar_of(low) == 0:
            if (steps := _steps(x)) and all(step in (0, 1) for step in steps):
                return Node(Expand(node.shape), [constant(True)])
    return None
