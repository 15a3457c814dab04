"""Takes arithmetic on 64-bit types and uint32 out of the elementwise maps, whose lanes are too narrow for it."""

from bytemill.graph.nodes import Node
from bytemill.graph.primitives.elementwise import Function
from bytemill.graph.primitives.functions import WIDE_TYPES
from bytemill.graph.primitives.maps import WideArithmetic
from bytemill.graph.primitives.movement import Expand
from bytemill.graph.rewrites.driver import Users


def separate_wide_arithmetic(node: Node, users: Users) -> Node | None:
    if not isinstance(node.op, Function) or node.dtype not in WIDE_TYPES:
        return None
    code = node.op.definition.wide_code
    assert code
    operands = (x if x.shape == node.shape else Node(Expand(node.shape), [x]) for x in node.inputs)
    return Node(WideArithmetic(code), operands)
