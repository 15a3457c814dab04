"""Keeps a Resize on bytes within a quantized network."""

from dataclasses import replace

from bytemill.graph import build
from bytemill.graph.nodes import Node
from bytemill.graph.primitives.elementwise import Dequantize, Quantize
from bytemill.graph.primitives.resize import Resize
from bytemill.graph.rewrites.driver import Users


def quantize_resize(node: Node, users: Users) -> Node | None:
    """One that interpolates takes in the Dequantize before it and the Quantize after it. The others only move bytes."""
    match node:
        case Node(Resize(input=None) as resize, (Node(Dequantize(), (x, *_)) as real, *bounds)):
            if resize.interpolation != "nearest" and (quantization := build.quantization_of(real)):
                return Node(replace(resize, input=quantization), [x, *bounds])
        case Node(Quantize(), (Node(Resize(output=None) as resize) as y, *_)) if resize.input and users[y] == 1:
            if resize.interpolation != "nearest" and (quantization := build.quantization_of(node)):
                return Node(replace(resize, output=quantization), y.inputs, y.name)
    return None
