"""Folds the constant Dequantize nodes that no layer took as its weights."""

from bytemill.graph.builders.folding import constant, is_constant, value_of
from bytemill.graph.ir.nodes import Node
from bytemill.graph.primitives.elementwise import Dequantize
from bytemill.graph.rewrites.driver import Users


def fold_dequantize(node: Node, users: Users) -> Node | None:
    return constant(value_of(node)) if isinstance(node.op, Dequantize) and is_constant(node) else None
