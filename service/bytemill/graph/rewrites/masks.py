"""Simplifies the padding mask that the transformers library builds from indices, since its release 5.

It writes `(query >= 0) & mask[batch, key]` for every batch, query and key. That is the mask itself, repeated. Seeing so
keeps it small, and shows that no text reads another's, so that requests can merge.
"""

from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant
from bytemill.graph.ir.nodes import INT64, Node
from bytemill.graph.primitives.elementwise import Function
from bytemill.graph.primitives.indexing import Gather, GatherSlices
from bytemill.graph.primitives.movement import Concat, Expand, Reshape
from bytemill.graph.rewrites.driver import Users
from bytemill.graph.rewrites.ramps import Ramp, long_axes, ramp_of
from bytemill.graph.sizes.dims import product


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
    if product(shape) != product(sizes) or (len(columns) > 1 and long_axes(shape) != long_axes(sizes)):
        return None
    flat = [0 if size == 1 else product(shape[axis + 1 :]) for axis, size in enumerate(shape)]
    if len(columns) == 1:
        wanted = [tuple(flat)]
    else:  # each column counts along one axis
        axes = (axis for axis, size in enumerate(shape) if size != 1)
        counted = [None if size == 1 else next(axes) for size in sizes]
        wanted = [tuple(int(axis == own) for axis in range(len(shape))) for own in counted]
    if list(map(ramp_of, columns)) != [Ramp(0, steps) for steps in wanted]:
        return None
    return build.reshape(data.inputs[0] if isinstance(data.op, Reshape) else data, node.shape)


def know_positions_are_not_negative(node: Node, users: Users) -> Node | None:
    match node:
        case Node(Function("less_equal"), (low, x)) if x.dtype == INT64 and build.scalar_of(low) == 0:
            if (ramp := ramp_of(x)) and all(step in (0, 1) for step in (ramp.start, *ramp.steps)):
                return Node(Expand(node.shape), [constant(True)])
    return None
