"""Narrows a float graph to int16, int8 or float16, in the ways that need no samples.

Products become integers after the rewrites, once each has its final weights. graph/precision.py says which do.
"""

import math
from dataclasses import replace

from bytemill.binding.packed import Weights
from bytemill.binding.product_forms import Int8Rows, Int16Rows
from bytemill.graph import int8_weights
from bytemill.graph.ir.nodes import FLOAT16, FLOAT32, Constant, Graph, Node
from bytemill.graph.precision import suits_int8_rows, suits_int16, winograd_patch
from bytemill.graph.primitives.attention import Attention
from bytemill.graph.primitives.indexing import Gather
from bytemill.graph.primitives.loops import every_node
from bytemill.graph.primitives.on_matrices import MatMul
from bytemill.graph.primitives.product import PackedProduct, Product, ProductForm
from bytemill.graph.primitives.recurrent import Recurrent
from bytemill.graph.rewrites.driver import Phase, Users, rules
from bytemill.precisions import PRECISIONS, are_weights, halved
from bytemill.tensors import Array


def precision_of(graph: Graph) -> str:
    """That of the narrowest weights in a graph as its file describes it. Integers of 8 bits or fewer count as int8."""
    found = {"float32"}
    for node in every_node(graph):
        match node.op:
            case Product(weights) if weights.values.dtype.itemsize == 1:
                found.add("int8")
            case Product(Weights(values)) | Constant(values) if values.dtype == FLOAT16 and values.ndim > 1:
                found.add("float16")
            case PackedProduct(weights):
                found.add(weights.format)
    return min(found, key=PRECISIONS.index)


def is_transformer(graph: Graph) -> bool:
    """Whether it multiplies its tensors by each other, as attention does, and most of its weights are in matrices.

    Calibrated ranges suit those badly: a few channels of each token are far larger than the rest.
    """
    ops = [node.op for node in every_node(graph)]
    shapes = [op.shape.weight_shape for op in ops if isinstance(op, ProductForm)]
    in_matrices, in_windows = (sum(math.prod(x) for x in shapes if (len(x) > 2) == kind) for kind in (False, True))
    return in_matrices > in_windows and any(isinstance(op, Attention | MatMul) for op in ops)


def round_weights(precision: str | None) -> Phase:
    """Before the rewrites: weights get the values that a file of this precision stores.

    Those that will be integers go on as float32, since some rewrites leave float16 weights alone to keep them small.
    A matrix that the file already stores in int8 may take in its bias, as it would have in float.
    """

    def rounded(values: Array) -> Array:
        return halved(values) if precision != "int16" and are_weights(values.dtype, values.shape) else values

    def rule(node: Node, users: Users) -> Node | None:
        match node:
            case Node(Product(Weights(values, None)) as op):
                values = rounded(values) if precision == "float16" else rounded(values).astype(FLOAT32, copy=False)
                return Node(replace(op, weights=Weights(values)), node.inputs)
            case Node(Product(input=Int8Rows()) as op):
                return Node(replace(op, folds=0), node.inputs)
            case Node(Gather(), (Node(Constant(values)) as table, indices)) if users[table] == 1:
                return Node(node.op, [Node(Constant(rounded(values)), name=table.name), indices])
        return None

    return rules(rule) if precision else rules()


def narrow(precision: str | None) -> Phase:
    """After the rewrites. In int8, attention and whatever else does not suit int8 are int16."""

    def rule(node: Node, users: Users) -> Node | None:
        match node.op:
            case Product(format="float32") as op if precision == "int8" and suits_int8_rows(op):
                values, scales, rotation = int8_weights.quantize(op.weights.real())
                return Node(replace(op, weights=Weights(values, scales), input=Int8Rows(rotation)), node.inputs)
            case Product(format="float32") as op if suits_int16(op.weights, op.groups):
                return Node(replace(op, input=Int16Rows()), node.inputs)
            case Attention() as attention:
                return Node(replace(attention, precision="int16"), node.inputs)
            case Recurrent(weights=Weights() as weights) as layer if suits_int16(weights):
                return Node(replace(layer, precision="int16"), node.inputs)
        return None

    return rules(rule) if precision in ("int8", "int16") else rules()


def use_winograd(node: Node, users: Users) -> Node | None:
    if isinstance(op := node.op, Product) and (patch := winograd_patch(op, node.shape)):
        return Node(replace(op, patch=patch), node.inputs)
    return None
