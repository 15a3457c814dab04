"""Fuses the Add of a skip connection into the layer that feeds it.

Where the layer's result was quantized first, its range stays, as a clamp before the sum. Its rounding goes.
"""

from dataclasses import replace

from bytemill.graph.builders import build
from bytemill.graph.builders.folding import is_constant
from bytemill.graph.ir.nodes import FLOAT32, Node
from bytemill.graph.primitives.convolution import UNCLAMPED, Conv
from bytemill.graph.primitives.elementwise import Dequantize, Function
from bytemill.graph.rewrites.clamps import chained, range_of
from bytemill.graph.rewrites.driver import Users


def fuse_residual(node: Node, users: Users) -> Node | None:
    match node:
        case Node(Function("add"), (a, b)) if a.shape == b.shape and node.dtype == FLOAT32:
            return _fuse(a, b, users) or _fuse(b, a, users)
    return None


def _fuse(term: Node, skip: Node, users: Users) -> Node | None:
    rounded = build.quantization_of(term) if isinstance(term.op, Dequantize) else None
    y = term.inputs[0] if rounded else term
    conv = y.op
    if not isinstance(conv, Conv) or len(y.inputs) > 1 or users[term] > 1 or users[y] > 1 or is_constant(skip):
        return None
    clamp = chained(conv.clamp, range_of(rounded)) if rounded else conv.clamp
    if conv.output != rounded or (clamp != UNCLAMPED and not conv.input):
        return None
    residual = build.quantization_of(skip) if conv.input and isinstance(skip.op, Dequantize) else None
    fused = replace(conv, output=None, residual=residual, clamp_before_sum=clamp, clamp=UNCLAMPED)
    return Node(fused, [y.inputs[0], skip.inputs[0] if residual else skip], y.name)
