"""Removes nodes that move or change nothing."""

from bytemill.graph.builders import build
from bytemill.graph.ir.nodes import FLOAT16, FLOAT32, Node
from bytemill.graph.primitives.elementwise import Cast, Function
from bytemill.graph.primitives.movement import Expand, Reshape, Transpose
from bytemill.graph.rewrites.driver import Users
from bytemill.graph.rewrites.matching import unexpanded
from bytemill.graph.sizes.dims import broadcast_shapes


def simplify_reshape(node: Node, users: Users) -> Node | None:
    """A transpose that moves only axes of size 1 is a reshape, and two reshapes are one."""
    match node:
        case Node(Transpose(order), (x,)):
            moved = [axis for axis in order if x.shape[axis] != 1]
            if moved == sorted(moved):
                return build.reshape(x.inputs[0] if isinstance(x.op, Reshape) else x, node.shape)
    return merge_moves(node, users)


def merge_moves(node: Node, users: Users) -> Node | None:
    match node:
        case Node(Expand(), (Node(Expand(), (x,)),)):
            return Node(Expand(node.shape), [x])
        case Node(Reshape(), (Node(Reshape(), (x,)),)):
            return build.reshape(x, node.shape)
        case Node(Reshape(), (Node(Cast() as cast, (Node(Reshape(), (x,)),)) as middle,)) if users[middle] == 1:
            return Node(cast, [build.reshape(x, node.shape)])
    return None


def drop_expand(node: Node, users: Users) -> Node | None:
    """Arithmetic broadcasts by itself."""
    if isinstance(node.op, Function) and any(isinstance(x.op, Expand) for x in node.inputs):
        operands = list(map(unexpanded, node.inputs))
        shape = broadcast_shapes(*(x.shape for x in operands))
        if shape == node.shape:
            return build.elementwise(node.op, *operands)
        if sum(x.rank > 0 for x in operands) <= 1:  # so that a mask is converted before it is repeated
            return Node(Expand(node.shape), [build.elementwise(node.op, *operands)])
    return None


def drop_round_trip(node: Node, users: Users) -> Node | None:
    """Float16, widened and narrowed again."""
    match node:
        case Node(Cast(), (Node(Cast(wide), (x,)),)) if node.dtype == x.dtype == FLOAT16 and wide == FLOAT32:
            return x
    return None
