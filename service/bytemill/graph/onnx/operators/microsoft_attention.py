"""The attention operators that ONNX Runtime's optimizer and quantizer write."""

from itertools import accumulate, pairwise

import numpy as np

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant, make
from bytemill.graph.ir.nodes import INT64, Node
from bytemill.graph.onnx.operators.attention import (
    HEADS_FIRST,
    Attended,
    attend,
    distances,
    join_heads,
    split_heads,
    with_past,
)
from bytemill.graph.onnx.operators.integer import Quantized, scaled_product
from bytemill.graph.onnx.operators.onnx_node import MICROSOFT, OnnxNode, operator
from bytemill.graph.primitives.movement import Concat
from bytemill.graph.sizes.dims import Size, known, quotient, show


def _seen(mask: Node, batch: Size, keys: Size) -> Node:
    """A mask of one axis holds where each row's keys end, and then perhaps where they start."""
    if mask.rank in (2, 3):
        rows = mask.shape[1] if mask.rank == 3 else 1
        return build.apply(
            "less", constant(0, mask.dtype), build.reshape(mask, (mask.shape[0], 1, rows, mask.shape[-1]))
        )
    if mask.rank != 1:
        raise UnsupportedModel(f"the mask is {show(mask.shape)}; it must have 1, 2 or 3 axes")
    edges, positions = build.cast(mask, INT64), build.iota(keys, 3, 4)
    if mask.shape[0] != batch * 2:
        return build.apply("less", positions, build.reshape(edges, (batch, 1, 1, 1)))
    ends, starts = (build.pick(build.reshape(edges, (2, batch, 1, 1, 1)), 0, index) for index in range(2))
    return build.apply("and", build.apply("less_equal", starts, positions), build.apply("less", positions, ends))


def _attend(node: OnnxNode, q: Node, k: Node, v: Node, mask: Node | None, bias: Node | None) -> Attended:
    for name in ("do_rotary", "past_present_share_buffer"):
        if node.attribute(name, 0):
            raise UnsupportedModel(f"{name} is not supported")
    (batch, _, queries, _), keys = q.shape, k.shape[2]
    hiding = build.where(_seen(mask, batch, keys), 0, node.attribute("mask_filter_value", -10000.0)) if mask else None
    if node.attribute("unidirectional", 0):
        is_past = build.apply("less_equal", distances(queries, keys, build.size_tensor(keys - queries)), 0)
        hiding = build.where(is_past, hiding or 0, float(np.finfo(np.float32).min))
    return attend(node, q, k, v, filter(None, (hiding, bias)))


def _thirds(x: Node, widths: tuple[Size, ...]) -> list[Node]:
    if len(widths) != 3 or not x.rank or sum(widths) != x.shape[-1] or min(known(widths)) < 1:
        raise InvalidArgument(f"cannot split {show(x.shape)} into Q, K and V of widths {show(widths)}")
    return [build.slice_axis(x, x.rank - 1, *edges) for edges in pairwise(accumulate(widths, initial=0))]


def _self_attention(node: OnnxNode, qkv: Node, mask: Node | None, past: Node | None, bias: Node | None) -> list[Node]:
    widths = node.sizes("qkv_hidden_sizes") or (quotient(qkv.shape[-1], 3),) * 3
    q, k, v = (split_heads(x, node.attribute("num_heads", 0)) for x in _thirds(qkv, widths))
    if past:
        k, v = with_past(build.pick(past, 0, 0), k), with_past(build.pick(past, 0, 1), v)
    y = join_heads(_attend(node, q, k, v, mask, bias).values)
    return [y, make(Concat(0), build.with_rank(k, 5), build.with_rank(v, 5))] if node.output_count > 1 else [y]


@operator("Attention", domain=MICROSOFT)
def attention(node: OnnxNode) -> list[Node]:
    qkv = build.plus(node.standard("MatMul", node.real(0), node.real(1)), node.optional(2))
    return _self_attention(node, qkv, node.optional(3), node.optional(4), node.optional(5))


@operator("QAttention", domain=MICROSOFT)
def quantized_attention(node: OnnxNode) -> list[Node]:
    x, weights = (Quantized(node.input(i), node.real(3 + i), node.optional(6 + i)) for i in range(2))
    return _self_attention(node, scaled_product(x, weights, node.optional(2)), node.optional(5), node.optional(8), None)


def _separate(node: OnnxNode) -> list[Node]:
    """Q, K and V with their heads first. They may come packed in one tensor, or K and V in one."""
    heads, parts = node.attribute("num_heads", 0), []
    for index in filter(node.optional, range(3)):
        x = node.real(index)
        if x.rank == 5:
            count = min(known([x.shape[3]])[0], 4)
            parts += [build.transpose(build.pick(x, 3, at), HEADS_FIRST) for at in range(count)]
        else:
            parts.append(x)
    if len(parts) != 3:
        raise InvalidArgument(f"its query, key and value hold {len(parts)} tensors; they must hold 3")
    if node.optional(3):
        if any(x.rank == 5 for x in filter(None, node.inputs[:3])):
            raise UnsupportedModel("a bias is not supported with packed inputs")
        widths = tuple(x.shape[2] if x.rank == 3 else x.shape[1] * x.shape[3] for x in parts)
        biases = _thirds(node.real(3), widths)
        # Keys and values that already have their heads first come from an earlier step, bias and all.
        parts = [build.apply("add", x, bias) if x.rank == 3 else x for x, bias in zip(parts, biases, strict=True)]
    return [x if x.rank == 4 else split_heads(x, heads) for x in parts]


@operator("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(node: OnnxNode) -> list[Node]:
    if node.optional(8) or node.optional(9):
        raise UnsupportedModel("past_sequence_length and cache_indirection, for generating text, are not supported")
    q, k, v = _separate(node)
    k, v = with_past(node.optional(6), k), with_past(node.optional(7), v)
    y, stages = _attend(node, q, k, v, node.optional(4), node.optional(5))
    return [join_heads(y), k, v, stages[2]]
