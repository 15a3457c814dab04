"""Folds a constant factor or term per channel into the product before it: batch normalization, or a MatMul's bias."""

from dataclasses import replace

import numpy as np

from bytemill.binding.packed import Weights
from bytemill.binding.product_forms import Epilogue
from bytemill.graph.builders.folding import is_constant, value_of
from bytemill.graph.ir.nodes import Node
from bytemill.graph.primitives.elementwise import Function
from bytemill.graph.primitives.product import MOST_FOLDS, Product
from bytemill.graph.rewrites.driver import Users
from bytemill.graph.rewrites.int8_layers import has_int8_form
from bytemill.tensors import Array


def fuse_scale_and_shift(node: Node, users: Users) -> Node | None:
    if not isinstance(node.op, Function) or node.op.name not in ("add", "mul"):
        return None
    y, other = sorted(node.inputs, key=is_constant)
    op = y.op
    if not isinstance(op, Product) or users[y] > 1 or op.epilogue != Epilogue() or op.folds >= MOST_FOLDS:
        return None
    values = per_output(other, op.shape.outputs)
    if values is None or y.shape != node.shape:
        return None
    fused = _shifted(op, values) if node.op.name == "add" else _scaled(op, values)
    return Node(replace(fused, folds=op.folds + 1), y.inputs, y.name) if fused else None


def per_output(node: Node, outputs: int) -> Array | None:
    """The values of a finite constant that has one for all of a product's outputs, or one for each."""
    if not is_constant(node) or node.shape[-1:] not in ((), (1,), (outputs,)) or any(n != 1 for n in node.shape[:-1]):
        return None
    values = np.broadcast_to(value_of(node).ravel(), outputs)
    return values if np.isfinite(values).all() else None


def _shifted(op: Product, terms: Array) -> Product:
    return replace(op, bias=Weights(op.bias.real() + terms if op.bias else terms))


def _scaled(op: Product, factors: Array) -> Product | None:
    bias = op.bias and Weights(op.bias.real() * factors)
    if op.format == "float32" or (op.format == "float16" and op.window.kernel):
        return replace(op, weights=Weights((op.weights.real().T * factors).T), bias=bias)
    if op.weights.scale is None:  # a float16 matrix would have to round again, or double in size
        return None
    weights = replace(op.weights, scale=op.weights.scale * factors)
    return replace(op, weights=weights, bias=bias) if op.format != "int8" or has_int8_form(weights) else None
