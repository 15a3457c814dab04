"""The operators of the domain `bytemill` that converted encoders use. docs/stored-format.md defines them."""

import numpy as np

from bytemill.binding.packed import Weights
from bytemill.binding.product_forms import MAX_ROW_DEPTH, ROTATIONS, Int8Rows
from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import make
from bytemill.graph.ir.nodes import FLOAT32, INT32, INT64, Node, check_operand
from bytemill.graph.ir.strided import Strided
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.onnx.operators.stored_layers import check_stored_form
from bytemill.graph.primitives.attention import Attention, TableName
from bytemill.graph.primitives.product import MOST_FOLDS, Product
from bytemill.graph.sizes.dims import show
from bytemill.layers.stored import DOMAIN
from bytemill.tensors import Array


def _check_form(node: OnnxNode, inputs: tuple[str, ...], attributes: tuple[str, ...]) -> None:
    check_stored_form(node, inputs)
    if unknown := sorted(node.attributes.keys() - attributes):
        raise UnsupportedModel(f"it has the attribute {unknown[0]!r:.60}; it takes only {', '.join(attributes)}")


def _per_output(node: OnnxNode, index: int, role: str, outputs: int) -> Array:
    check_operand(role, node.input(index), [outputs], FLOAT32)
    return node.constant(index, role)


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


def _position_vectors(node: OnnxNode, heads: int, size: int) -> Array:
    x = node.constant(4, "position_vectors")
    if x.dtype != FLOAT32 or x.ndim != 3 or x.shape[::2] != (2, heads * size) or x.shape[1] % 2 == 0:
        raise InvalidArgument(
            f"position_vectors is {x.dtype} {show(x.shape)}; it must be float [2, an odd number, {heads * size}]"
        )
    return x.reshape(2, -1, heads, size)


@operator("attention", domain=DOMAIN)
def attention(node: OnnxNode) -> Node:
    inputs = ("qkv", "offsets", "position_bias", "rotary", "position_vectors", "prefix", "shared")
    _check_form(node, inputs, ("heads", "key_heads", "scale", "window", "causal"))
    offsets = node.input(1)
    if offsets.dtype not in (INT32, INT64):
        raise InvalidArgument(f"offsets is {offsets.dtype}; it must be int64 or int32")
    qkv, heads, window = node.real(), node.attribute("heads", 1), node.attribute("window", -1)
    width, key_heads = qkv.shape[-1] if qkv.rank == 2 else None, node.attribute("key_heads", heads)
    if not 1 <= key_heads <= heads or heads % key_heads:
        raise InvalidArgument(f"there are {heads} heads and {key_heads} key_heads; the second must divide the first")
    if not isinstance(width, int) or not width or width % (heads + 2 * key_heads):
        raise InvalidArgument(f"qkv is {show(qkv.shape)}; it must be [tokens, {heads + 2 * key_heads} * head size]")
    tokens, size = qkv.shape[0], width // (heads + 2 * key_heads)
    given: dict[TableName, Node | None] = {
        "distances": node.real(2) if node.optional(2) else None,
        "offsets": build.cast(offsets, INT64),
        "rotary": node.real(3) if node.optional(3) else None,
    }
    tables = {name: x for name, x in given.items() if x}
    if node.optional(5) or node.optional(6):
        tables |= {"prefix": (prefix := node.real(5)), "shared": build.cast(node.input(6), INT64)}
        if prefix.shape[1:] != (2 * key_heads * size,) or not node.attribute("causal", 0):
            raise InvalidArgument(
                f"prefix is {show(prefix.shape)}; it must be [tokens, {2 * key_heads * size}], and the attention causal"
            )

    def by_head(pitch: int, first: int, count: int) -> Strided:
        repeats = ((heads // count, 0),) if count < heads else ()
        return Strided((((count, size), *repeats), ((tokens, pitch),), ((size, 1),)), first * size)

    reach = window if window >= 0 else None
    op = Attention(
        views=(by_head(width, 0, heads), *(by_head(width, first, key_heads) for first in (heads, heads + key_heads))),
        target=by_head(heads * size, 0, heads),
        target_shape=(tokens, heads * size),
        scale=node.attribute("scale", 1.0),
        look_back=reach,
        look_ahead=0 if node.attribute("causal", 0) else reach,
        tables=tuple(tables),
        positions=_position_vectors(node, heads, size) if node.optional(4) else None,
    )
    return make(op, qkv, qkv, qkv, *tables.values())
