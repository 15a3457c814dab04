"""Turns Dequantize, a float op and Quantize into one int8 layer."""

from dataclasses import replace

import numpy as np

from bytemill.binding.packed import BlockWeights, Weights
from bytemill.binding.product_forms import Quantization
from bytemill.graph.builders import build
from bytemill.graph.ir.nodes import BYTE_TYPES, Node
from bytemill.graph.primitives.elementwise import Dequantize, Quantize
from bytemill.graph.primitives.pooling import Pool
from bytemill.graph.primitives.product import Product
from bytemill.graph.rewrites.driver import Users


def has_int8_form(weights: Weights) -> bool:
    if weights.values.dtype not in BYTE_TYPES or weights.scale is None or isinstance(weights, BlockWeights):
        return False
    return bool(np.all((weights.scale > 0) & np.isfinite(weights.scale)))


def quantize_conv_input(node: Node, users: Users) -> Node | None:
    """The layer gives float32 until it absorbs a Quantize too."""
    match node:
        case Node(Product(input=None) as conv, (Node(Dequantize(), (x, *_)) as real,)) if has_int8_form(conv.weights):
            if quantization := build.quantization_of(real):
                return Node(replace(conv, input=quantization), [x])
    return None


def quantize_conv_output(node: Node, users: Users) -> Node | None:
    match node:
        case Node(Quantize(), (Node(Product(input=Quantization()) as conv) as y, *_)) if users[y] == 1:
            if not conv.epilogue.output and (quantization := build.quantization_of(node)):
                return Node(conv.then(output=quantization), y.inputs, y.name)
    return None


def quantize_average_pool(node: Node, users: Users) -> Node | None:
    match node:
        case Node(Quantize(), (Node(Pool(window, mean), (Node(Dequantize(), (x, *_)) as real,)) as y, *_)) if mean:
            before, after = build.quantization_of(real), build.quantization_of(node)
            if before and after and before.dtype == after.dtype:
                return Node(Pool(window, replace(mean, input=before, output=after)), [x], y.name)
    return None
