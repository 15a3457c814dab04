"""Looks rows up in a float16 table as it is stored, and widens only those rows."""

from bytemill.graph.ir.nodes import FLOAT16, FLOAT32, Constant, Node
from bytemill.graph.primitives.elementwise import Cast
from bytemill.graph.primitives.gather import Gather, HalfTable
from bytemill.graph.rewrites.driver import Users


def gather_halves(node: Node, users: Users) -> Node | None:
    match node:
        case Node(Gather(), (Node(Constant(values)) as table, indices)) if (
            values.dtype == FLOAT16 and users[table] == 1
        ):
            return Node(Cast(FLOAT32), [Node(node.op, [Node(HalfTable(values), name=table.name), indices])])
    return None
