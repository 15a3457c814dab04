"""Takes arithmetic on 64-bit types and uint32 out of the elementwise maps, whose lanes are too narrow for it."""

from bytemill.graph.nodes import Node
from bytemill.graph.primitives.elementwise import WIDE_TYPES, Function, WideArithmetic
from bytemill.graph.primitives.movement import Expand


def separate_wide_arithmetic(node: Node) -> Node | None:
    if not isinstance(node.op, Function) or node.dtype not in WIDE_TYPES:
        return None
    operands = (x if x.shape == node.shape else Node(Expand(node.shape), [x]) for x in node.inputs)
    return Node(WideArithmetic(node.op.name), operands)
