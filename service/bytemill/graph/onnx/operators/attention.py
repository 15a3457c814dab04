"""ONNX's Attention, and the steps that ONNX Runtime's forms of it share.

All are written as two products around a softmax. Rewrites make those one step, unless the scores are needed too, and
that step then neither repeats shared heads nor builds a causal mask or a window.
"""

import math
from collections.abc import Iterable
from functools import partial, reduce
from typing import NamedTuple

from bytemill.binding.plan import MAX_ELEMENTS
from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant, make
from bytemill.graph.ir.nodes import BOOL, INT64, Node
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.along_axes import Softmax
from bytemill.graph.primitives.movement import Concat
from bytemill.graph.sizes.dims import Dim, Size, may_match, quotient, show

HEADS_FIRST = (0, 2, 1, 3)


class Attended(NamedTuple):
    """The result, [batch, heads, queries, value size], and the scores after each of their four stages."""

    values: Node
    stages: tuple[Node, Node, Node, Node]


def split_heads(x: Node, heads: int) -> Node:
    """From [batch, tokens, heads * size] to [batch, heads, tokens, size]."""
    if x.rank != 3 or heads < 1 or (isinstance(x.shape[2], int) and x.shape[2] % heads):
        raise InvalidArgument(f"{show(x.shape)} is not [batch, tokens, {heads} heads * head size]")
    return build.transpose(build.reshape(x, (*x.shape[:2], heads, quotient(x.shape[2], heads))), HEADS_FIRST)


def join_heads(x: Node) -> Node:
    batch, heads, tokens, size = x.shape
    return build.reshape(build.transpose(x, HEADS_FIRST), (batch, tokens, heads * size))


def distances(queries: Size, keys: Size, offset: Node) -> Node:
    """How far each key lies ahead of each query, if the first query has the position `offset`."""
    return build.apply("sub", build.iota(keys, 3, 4), build.apply("add", build.iota(queries, 2, 4), offset))


def _repeated(x: Node, heads: Size) -> Node:
    """In grouped-query attention, several heads of queries share one of keys and values."""
    batch, own, *matrix = x.shape
    if own == heads or isinstance(own, Dim) or isinstance(heads, Dim):
        return x
    if not own or heads % own:
        raise InvalidArgument(f"{heads} heads of queries cannot share {own} heads of keys and values")
    groups = build.expand(build.reshape(x, (batch, own, 1, *matrix)), (heads // own, 1, 1))
    return build.reshape(groups, (batch, heads, *matrix))


def attend(
    node: OnnxNode, q: Node, k: Node, v: Node, biases: Iterable[Node], softcap: float = 0, may_see_none: bool = False
) -> Attended:
    """The operands are [batch, heads, tokens, size]. The node's attribute `scale` replaces 1 / sqrt(size)."""
    if not q.rank == k.rank == v.rank == 4:
        raise InvalidArgument(f"Q, K and V are {', '.join(show(x.shape) for x in (q, k, v))}; each needs 3 or 4 axes")
    products = node.standard("MatMul", q, build.swap_last_axes(_repeated(k, q.shape[1])))
    if scale := node.attribute("scale", 0.0):
        scaled = build.apply("mul", products, scale)
    else:
        scaled = build.apply("div", products, build.apply("sqrt", build.size_tensor(q.shape[3], q.dtype)))
    capped = scaled
    if softcap > 0:
        capped = build.apply("mul", build.apply("tanh", build.apply("div", scaled, softcap)), softcap)
    terms = list(biases)
    masked = build.apply("add", capped, reduce(partial(build.apply, "add"), terms)) if terms else capped
    if not may_match(masked.shape, products.shape):
        raise InvalidArgument(f"the mask or bias must broadcast to the scores, which are {show(products.shape)}")
    weights = make(Softmax(), masked)
    if may_see_none:
        weights = build.where(build.apply("is_nan", weights), 0, weights)
    return Attended(node.standard("MatMul", weights, _repeated(v, q.shape[1])), (scaled, capped, masked, weights))


def _mask_as_bias(mask: Node, keys: Size) -> Node:
    """A mask that is shorter than the keys hides the rest."""
    bias = build.where(mask, 0, -math.inf) if mask.dtype == BOOL else mask
    if bias.rank and isinstance(missing := keys - bias.shape[-1], int) and missing < 0:
        raise InvalidArgument(f"attn_mask is {show(mask.shape)}, and there are only {keys} keys")
    return build.pad_axis(bias, bias.rank - 1, keys, -math.inf) if bias.rank else bias


def _seen_by_position(node: OnnxNode, queries: Size, keys: Size, earlier_keys: Size) -> list[Node]:
    """The conditions that causality, a sliding window and the counts of real keys put on a key."""
    left, right = (node.attribute(f"{side}_window_size", -1) for side in ("left", "right"))
    if min(left, right) < -1:
        raise InvalidArgument(f"the window sizes are {left} and {right}; each must be -1 or more")
    right = 0 if node.attribute("is_causal", 0) else right
    conditions, offset = [], build.size_tensor(earlier_keys)
    if counts := node.optional(6):
        counts = build.reshape(build.cast(counts, INT64), (*counts.shape, 1, 1, 1))
        conditions.append(build.apply("less", build.iota(keys, 3, 4), counts))
        offset = build.apply("sub", counts, build.size_tensor(queries))
    ahead = distances(queries, keys, offset)
    if right >= 0:
        conditions.append(build.apply("less_equal", ahead, right))
    if left >= 0:
        conditions.append(build.apply("less_equal", constant(-min(left, MAX_ELEMENTS), INT64), ahead))
    return conditions


def with_past(past: Node | None, x: Node) -> Node:
    return make(Concat(2), past, x) if past else x


@operator("Attention")
def attention(node: OnnxNode) -> list[Node]:
    q, k, v = map(node.real, range(3))
    if is_joined := q.rank == 3:
        q = split_heads(q, node.attribute("q_num_heads", 0))
        k, v = (split_heads(x, node.attribute("kv_num_heads", 0)) for x in (k, v))
    if not q.rank == k.rank == 4:
        raise InvalidArgument(f"Q is {show(q.shape)} and K {show(k.shape)}; both need 3 axes, or both 4")
    past_key, past_value = node.optional(4), node.optional(5)
    if bool(past_key) != bool(past_value) or (past_key and node.optional(6)):
        raise InvalidArgument("past_key and past_value go together, and not with nonpad_kv_seqlen")
    k, v = with_past(past_key, k), with_past(past_value, v)
    queries, keys, mask = q.shape[2], k.shape[2], node.optional(3)
    if mask and mask.dtype not in (BOOL, q.dtype):
        raise UnsupportedModel(f"attn_mask is {mask.dtype}; it must be bool, float32 or float16")
    bias = mask and _mask_as_bias(mask, keys)
    if conditions := _seen_by_position(node, queries, keys, past_key.shape[2] if past_key else 0):
        bias = build.where(reduce(partial(build.apply, "and"), conditions), bias or 0, -math.inf)
    y, stages = attend(node, q, k, v, filter(None, [bias]), node.attribute("softcap", 0.0), may_see_none=bool(bias))
    stage = node.attribute("qk_matmul_output_mode", 0)
    if stage not in range(len(stages)):
        raise InvalidArgument(f"qk_matmul_output_mode is {stage}; it must be 0 to 3")
    return [join_heads(y) if is_joined else y, k, v, stages[stage]]
