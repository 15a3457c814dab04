"""Fuses a Gelu, SiLU or HardSwish into the product before it. The bits do not change."""

from bytemill.binding.product_forms import ACTIVATIONS
from bytemill.graph.ir.nodes import Node
from bytemill.graph.primitives.elementwise import Function
from bytemill.graph.primitives.product import Product
from bytemill.graph.rewrites.driver import Users


def fuse_activation(node: Node, users: Users) -> Node | None:
    match node:
        case Node(Function(name), (Node(Product() as op) as y,)) if name in ACTIVATIONS and users[y] == 1:
            if op.format != "int8" and not op.epilogue.activation and op.epilogue.addend != "last":
                return Node(op.then(activation=name), y.inputs, y.name)
    return None
