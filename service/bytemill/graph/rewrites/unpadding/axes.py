"""Follows one axis of a tensor through an op. An op that is not named here is taken to mix all its axes."""

from collections.abc import Sequence

from bytemill.graph.ir.nodes import Op
from bytemill.graph.primitives.along_axes import Reduce, Softmax
from bytemill.graph.primitives.elementwise import Elementwise
from bytemill.graph.primitives.indexing import Gather, GatherElements
from bytemill.graph.primitives.movement import Concat, Expand, Reshape, Slice, Tile, Transpose
from bytemill.graph.primitives.normalization import Normalize
from bytemill.graph.primitives.on_matrices import MatMul
from bytemill.graph.primitives.product import Product
from bytemill.graph.sizes.dims import Sizes, product


def axis_after(op: Op, shapes: Sequence[Sizes], result: Sizes, index: int, axis: int) -> int | None:
    """Where an axis of input `index` is in the result, if the op treats each position on it alone, and all alike."""
    shape = shapes[index]
    is_last = axis == len(shape) - 1
    match op:
        case Elementwise() | Expand():
            return axis + len(result) - len(shape)
        case Transpose(order):
            return order.index(axis)
        case Reshape():
            place = product(shape[:axis]), shape[axis]
            return next((at for at, size in enumerate(result) if (product(result[:at]), size) == place), None)
        case Gather(own) if index:
            return own + axis
        case Gather(own) if axis != own:
            return axis if axis < own else axis + len(shapes[1]) - 1
        case GatherElements(own):
            keeps = index == 1 and axis == own
        case Concat(own) | Tile(own):
            keeps = axis != own
        case Slice(bounds):
            keeps = bounds[axis] is None
        case Reduce(_, axes):
            keeps = axis < min(axes)  # the order of a sum depends on the sizes behind it
        case Normalize() | Softmax():
            keeps = index == 0 and not is_last
        case Product():
            keeps = not (is_last or op.window.kernel or op.couples_rows)
        case MatMul():
            keeps = axis == len(shape) - 2 + index
        case _:
            keeps = False
    return axis if keeps else None
