"""RotaryEmbedding, as ONNX and ONNX Runtime define it."""

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import make
from bytemill.graph.ir.nodes import INT64, Node
from bytemill.graph.onnx.operators.attention import HEADS_FIRST
from bytemill.graph.onnx.operators.onnx_node import MICROSOFT, OnnxNode, operator
from bytemill.graph.primitives.movement import Concat
from bytemill.graph.sizes.dims import Size, may_equal, quotient, show


def _rotate(node: OnnxNode, x: Node, heads: Size, cos: Node, sin: Node) -> Node:
    """`cos` and `sin` are [batch or 1, tokens, pairs]."""
    if x.rank not in (3, 4) or (x.rank == 3 and heads == 0):
        raise InvalidArgument(f"the input is {show(x.shape)}; it needs 4 axes, or 3 and num_heads")
    if x.rank == 4:
        by_head = build.transpose(x, HEADS_FIRST)
    else:
        by_head = build.reshape(x, (*x.shape[:2], heads, quotient(x.shape[2], heads)))
    *rows, size = by_head.shape
    turned = node.attribute("rotary_embedding_dim", 0) or size
    pairs = turned // 2
    fits = may_equal(2 * pairs, turned) and not any(isinstance(n, int) and n < 0 for n in (turned, size - turned))
    if not fits or not all(table.rank == 3 and may_equal(table.shape[2], pairs) for table in (cos, sin)):
        raise InvalidArgument(f"cannot turn {turned} of a head's {size} elements by angles of {show(cos.shape)}")
    # The two elements of a pair lie along an axis of their own.
    axis, pair_shape, angle_shape = (
        (4, (pairs, 2), (pairs, 1)) if node.attribute("interleaved", 0) else (3, (2, pairs), (1, pairs))
    )
    paired = build.reshape(by_head if turned == size else build.slice_axis(by_head, 3, 0, turned), (*rows, *pair_shape))
    cos, sin = (build.reshape(table, (*table.shape[:2], 1, *angle_shape)) for table in (cos, sin))
    swapped = make(Concat(axis), *(build.slice_axis(paired, axis, at, at + 1) for at in (1, 0)))
    signed_sin = make(Concat(axis), build.apply("mul", sin, -1), sin)
    y = build.apply("add", build.apply("mul", paired, cos), build.apply("mul", swapped, signed_sin))
    y = build.reshape(y, (*rows, turned))
    if turned != size:
        y = make(Concat(3), y, build.slice_axis(by_head, 3, turned, size))
    return build.transpose(y, HEADS_FIRST) if x.rank == 4 else build.reshape(y, x.shape)


@operator("RotaryEmbedding")
def rotary_embedding(node: OnnxNode) -> Node:
    cos, sin = node.real(1), node.real(2)
    if positions := node.optional(3):
        cos, sin = (node.standard("Gather", table, positions) for table in (cos, sin))
    return _rotate(node, node.real(), node.attribute("num_heads", 0), cos, sin)


@operator("RotaryEmbedding", domain=MICROSOFT)
def microsoft_rotary_embedding(node: OnnxNode) -> Node:
    if node.attribute("is_packed_batching", 0):
        raise UnsupportedModel("is_packed_batching is not supported")
    x, positions, tables = node.real(), build.cast(node.input(1), INT64), (node.real(2), node.real(3))
    if positions.rank < 2:  # the position of the first token
        positions = build.apply("add", build.iota(x.shape[-2], 1, 2), build.reshape(positions, ()))
    heads = node.attribute("num_heads", 0) or quotient(x.shape[-1], tables[0].shape[-1] * 2)
    cos, sin = (node.standard("Gather", table, positions) for table in tables)
    return _rotate(node, x, heads, cos, sin)
