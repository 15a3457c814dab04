"""Moves reshapes ahead of the ops that work on each row of the last axis by itself."""

from bytemill.graph.builders import build
from bytemill.graph.ir.nodes import Node
from bytemill.graph.primitives.movement import Reshape
from bytemill.graph.primitives.normalization import Normalize
from bytemill.graph.primitives.product import Product
from bytemill.graph.rewrites.driver import Users


def _is_product(node: Node) -> bool:
    return isinstance(node.op, Product) and not node.op.window.kernel


def reshape_first(node: Node, users: Users) -> Node | None:
    """TensorFlow and GPT-2 flatten the tokens around each product. That would hide its residual, and the batch axis."""
    match node:
        case Node(Reshape(), (y,)) if users[y] == 1 and node.rank and node.shape[-1:] == y.shape[-1:]:
            if isinstance(y.op, Normalize) or (_is_product(y) and len(y.inputs) == 1):
                x, *vectors = y.inputs
                source = x.inputs[0] if isinstance(x.op, Reshape) else x
                return Node(y.op, [build.reshape(source, node.shape[:-1] + x.shape[-1:]), *vectors], y.name)
    return None
