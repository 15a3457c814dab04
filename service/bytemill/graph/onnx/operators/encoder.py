"""The operators of the domain `bytemill` that converted encoders use. docs/stored-format.md defines them."""

import numpy as np

from bytemill.binding.packed import Weights
from bytemill.binding.product_forms import MAX_ROW_DEPTH, ROTATIONS, Int8Rows
from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import make
from bytemill.graph.ir.nodes import INT32, INT64, Node
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.attention import SequenceAttention
from bytemill.graph.primitives.product import MOST_FOLDS, Product
from bytemill.graph.sizes.dims import show
from bytemill.layers.stored import DOMAIN, OPSET
from bytemill.tensors import Array


def _check_form(node: OnnxNode, inputs: tuple[str, ...], attributes: tuple[str, ...]) -> None:
    """A file from a later release may say more than this one understands, which must not be ignored."""
    if node.opset != OPSET:
        raise UnsupportedModel(f"the opset of the domain {DOMAIN} is {node.opset}; it must be {OPSET}")
    if len(node.inputs) > len(inputs):
        raise InvalidArgument(f"it has {len(node.inputs)} inputs; they must be {', '.join(inputs)}")
    if unknown := sorted(node.attributes.keys() - attributes):
        raise UnsupportedModel(f"it has the attribute {unknown[0]!r:.60}; it takes only {', '.join(attributes)}")


def _per_output(node: OnnxNode, index: int, role: str, outputs: int) -> Array:
    values = node.constant(index, role)
    if values.dtype != np.float32 or values.shape != (outputs,):
        raise InvalidArgument(f"{role} is {values.dtype} {show(values.shape)}; it must be float32 [{outputs}]")
    return values


@operator("dynamic_dense", domain=DOMAIN)
def dynamic_dense(node: OnnxNode) -> Node:
    _check_form(node, ("x", "weight", "weight_scale", "bias"), ("rotation",))
    weights, rotation = node.constant(1, "weight"), node.attribute("rotation", 1)
    if weights.dtype != np.int8 or weights.ndim != 2 or not weights.size or weights.shape[1] > MAX_ROW_DEPTH:
        raise InvalidArgument(
            f"weight is {weights.dtype} {show(weights.shape)}; it must be int8 [outputs, depth up to {MAX_ROW_DEPTH}]"
        )
    outputs, depth = weights.shape
    if rotation not in ROTATIONS or depth % rotation:
        raise InvalidArgument(f"rotation is {rotation}; it must be one of {ROTATIONS}, and divide the depth of {depth}")
    scales = _per_output(node, 2, "weight_scale", outputs)
    bias = Weights(_per_output(node, 3, "bias", outputs)) if node.optional(3) else None
    # The operator is defined to the bit, so nothing may be folded into its scales or its bias.
    return make(Product(Weights(weights, scales), bias, folds=MOST_FOLDS, input=Int8Rows(rotation)), node.real())


@operator("attention", domain=DOMAIN)
def attention(node: OnnxNode) -> Node:
    _check_form(node, ("qkv", "offsets", "position_bias", "rotary"), ("heads", "scale", "window"))
    offsets = node.input(1)
    if offsets.dtype not in (INT32, INT64):
        raise InvalidArgument(f"offsets is {offsets.dtype}; it must be int64 or int32")
    tables = {index: node.real(index) for index in (2, 3) if node.optional(index)}
    op = SequenceAttention(
        node.attribute("heads", 1), node.attribute("scale", 1.0), node.attribute("window", -1), 2 in tables, 3 in tables
    )
    return make(op, node.real(), build.cast(offsets, INT64), *tables.values())
