"""Fuses Relu and Clip into the layer before them."""

import math
from collections.abc import Sequence

import numpy as np

from bytemill.binding.product_forms import RELU, UNCLAMPED, Clamp, Quantization
from bytemill.graph.builders import build
from bytemill.graph.ir.nodes import FLOAT32, Node
from bytemill.graph.primitives.elementwise import Dequantize, Quantize
from bytemill.graph.primitives.product import Product
from bytemill.graph.rewrites.driver import Users
from bytemill.graph.rewrites.matching import with_number


def clamp_of(node: Node) -> Clamp | None:
    if node.dtype != FLOAT32 or not (step := with_number(node, "at_least", "at_most")) or step.x is not node.inputs[0]:
        return None
    low, high = (step.number, math.inf) if step.function == "at_least" else (-math.inf, step.number)
    return (low, high) if low < math.inf and high > -math.inf else None


def chained(first: Clamp, second: Clamp) -> Clamp:
    """The one clamp that does `first`, then `second`."""
    low, high = (min(max(limit, second[0]), second[1]) for limit in first)
    return low, high


def with_epilogue(y: Node, residuals: Sequence[Node], clamp: Clamp) -> Node:
    """A layer's residual and clamp as steps of their own, for when something else has computed its product `y`."""
    for residual in residuals:
        y = build.apply("add", y, residual)
    for function, limit, unclamped in zip(("at_least", "at_most"), clamp, UNCLAMPED, strict=True):
        y = y if limit == unclamped else build.apply(function, y, limit)
    return y


def range_of(quantization: Quantization) -> Clamp:
    limits = np.iinfo(quantization.dtype)
    low, high = ((limit - quantization.zero_point) * quantization.scale for limit in (limits.min, limits.max))
    return low, high


def fuse_clamp(node: Node, users: Users) -> Node | None:
    if clamp := clamp_of(node):
        match node.inputs[0]:
            case Node(Product() as conv) as y if users[y] == 1 and not conv.epilogue.output:
                return Node(_clamped(conv, clamp), y.inputs, y.name)
    return None


def fuse_dequantized_relu(node: Node, users: Users) -> Node | None:
    """A Relu that a partly quantized model left in float. Zero is a whole step, so it may come before the rounding."""
    match node.inputs:
        case (Node(Dequantize(), (Node(Product() as conv) as y, *_)) as real, _) if clamp_of(node) == RELU:
            output = conv.epilogue.output
            if users[real] == users[y] == 1 and output and output == build.quantization_of(real):
                return build.dequantize(Node(_clamped(conv, RELU), y.inputs, y.name), output)
    return None


def fuse_quantized_clamp(node: Node, users: Users) -> Node | None:
    """A clamp between a Dequantize and a Quantize of one scale, as signed QDQ models keep their Relus."""
    quantization = build.quantization_of(node) if isinstance(node.op, Quantize) else None
    if not quantization:
        return None
    real, total = node.inputs[0], None
    while users[real] == 1 and (clamp := clamp_of(real)):
        real, total = real.inputs[0], chained(clamp, total) if total else clamp
    match real:
        case Node(Dequantize(), (Node(Product() as conv) as y, *_)) if total and users[real] == users[y] == 1:
            if conv.epilogue.output == build.quantization_of(real) == quantization:
                return Node(_clamped(_clamped(conv, range_of(quantization)), total), y.inputs, y.name)
    return None


def _clamped(op: Product, clamp: Clamp) -> Product:
    return op.then(clamp=chained(op.epilogue.clamp, clamp))
