"""Gives a float32 product or 1x1 convolution with very few outputs the kernel that is made for it."""

import numpy as np

from bytemill.graph.builders.folding import constant
from bytemill.graph.ir.nodes import FLOAT32, Node
from bytemill.graph.primitives.narrow_product import NarrowProduct
from bytemill.graph.primitives.product import Product
from bytemill.graph.rewrites.clamps import with_epilogue
from bytemill.graph.rewrites.driver import Users

# Each sum ends by adding its partial sums up, which takes as long as this much depth does in the usual tile.
_LEAST_DEPTH_PER_OUTPUT = 16
_MOST_OUTPUTS = 4


def use_narrow_product(node: Node, users: Users) -> Node | None:
    conv = node.op
    if not isinstance(conv, Product) or not conv.is_float32_matrix:
        return None
    outputs, depth = conv.weights.values.shape[:2]
    if outputs > _MOST_OUTPUTS or depth < _LEAST_DEPTH_PER_OUTPUT * max(outputs, 2):
        return None
    x, *residuals = node.inputs
    weights = constant(conv.weights.values.reshape(outputs, depth))
    y = Node(NarrowProduct(), [x, weights, constant(conv.bias.real() if conv.bias else np.zeros(outputs), FLOAT32)])
    return with_epilogue(y, residuals, conv.epilogue.clamp)
