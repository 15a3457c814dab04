"""Folds a constant factor or term per channel into the product before it: batch normalization, or a MatMul's bias."""

from dataclasses import replace

import numpy as np

from bytemill.binding.packed import Weights
from bytemill.binding.product_forms import Epilogue
from bytemill.graph.ir.nodes import Node
from bytemill.graph.primitives.product import MOST_FOLDS, Product
from bytemill.graph.rewrites.driver import Users
from bytemill.graph.rewrites.int8_layers import has_int8_form
from bytemill.graph.rewrites.matching import with_vector
from bytemill.tensors import Array


def fuse_scale_and_shift(node: Node, users: Users) -> Node | None:
    match with_vector(node, "add", "mul"):
        case (function, Node(Product() as op) as y, values) if users[y] == 1 and np.isfinite(values).all():
            if op.epilogue == Epilogue() and op.folds < MOST_FOLDS:
                fused = _shifted(op, values) if function == "add" else _scaled(op, values)
                return Node(replace(fused, folds=op.folds + 1), y.inputs, y.name) if fused else None
    return None


def _shifted(op: Product, terms: Array) -> Product:
    return replace(op, bias=Weights(op.bias.real() + terms if op.bias else terms))


def _scaled(op: Product, factors: Array) -> Product | None:
    bias = op.bias and Weights(op.bias.real() * factors)
    if op.format == "float32" or (op.format == "float16" and op.window.kernel):
        return replace(op, weights=Weights((op.weights.real().T * factors).T), bias=bias)
    if op.weights.scale is None:  # a float16 matrix would have to round again, or double in size
        return None
    weights = replace(op.weights, scale=(op.weights.scale.T * factors).T)
    return replace(op, weights=weights, bias=bias) if op.format != "int8" or has_int8_form(weights) else None
