"""Folds a constant factor or term per channel into the layer before it: batch normalization, or a MatMul's bias."""

from dataclasses import replace

import numpy as np

from bytemill.graph.builders.folding import is_constant, value_of
from bytemill.graph.ir.nodes import Node
from bytemill.graph.primitives.convolution import MOST_FOLDS, UNCLAMPED, Conv, Weights
from bytemill.graph.primitives.elementwise import Function
from bytemill.graph.rewrites.driver import Users
from bytemill.graph.rewrites.int8_layers import has_int8_form
from bytemill.tensors import Array


def fuse_scale_and_shift(node: Node, users: Users) -> Node | None:
    if not isinstance(node.op, Function) or node.op.name not in ("add", "mul"):
        return None
    y, other = sorted(node.inputs, key=is_constant)
    conv = y.op
    if not isinstance(conv, Conv) or users[y] > 1 or len(y.inputs) > 1 or conv.output or conv.clamp != UNCLAMPED:
        return None
    if not is_constant(other) or y.shape != node.shape or any(size != 1 for size in other.shape[:-1]):
        return None
    if conv.folds >= MOST_FOLDS:
        return None
    per_channel = np.broadcast_to(value_of(other).ravel(), len(conv.weights.values))
    if not np.isfinite(per_channel).all():
        return None
    fused = _shifted(conv, per_channel) if node.op.name == "add" else _scaled(conv, per_channel)
    return Node(replace(fused, folds=conv.folds + 1), y.inputs, y.name) if fused else None


def _shifted(conv: Conv, terms: Array) -> Conv:
    return replace(conv, bias=Weights(conv.bias.real() + terms if conv.bias else terms))


def _scaled(conv: Conv, factors: Array) -> Conv | None:
    bias = conv.bias and Weights(conv.bias.real() * factors)
    if conv.arithmetic == "float32":
        weights = Weights((conv.weights.real().T * factors).T)
        return replace(conv, weights=weights, bias=bias)
    if conv.weights.scale is None:  # float16 weights would have to round again
        return None
    weights = replace(conv.weights, scale=conv.weights.scale * factors)
    return replace(conv, weights=weights, bias=bias) if has_int8_form(weights) else None
