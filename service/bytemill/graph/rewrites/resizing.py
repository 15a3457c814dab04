"""Makes a Resize cheaper: on bytes within a quantized network, and after a transpose rather than before it."""

from dataclasses import replace

from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant, value_of
from bytemill.graph.ir.nodes import FLOAT32, Node
from bytemill.graph.primitives.elementwise import Dequantize, Quantize
from bytemill.graph.primitives.movement import Transpose
from bytemill.graph.primitives.resize import Resize, Scaling
from bytemill.graph.rewrites.driver import Users
from bytemill.graph.sizes.dims import Dim, Size


def quantize_resize(node: Node, users: Users) -> Node | None:
    """One that interpolates takes in the Dequantize before it and the Quantize after it. The others only move bytes."""
    match node:
        case Node(Resize(input=None) as resize, (Node(Dequantize(), (x, *_)) as real, *bounds)):
            if resize.interpolation != "nearest" and (quantization := build.quantization_of(real)):
                return Node(replace(resize, input=quantization), [x, *bounds])
        case Node(Quantize(), (Node(Resize(output=None) as resize) as y, *_)) if resize.input and users[y] == 1:
            if resize.interpolation != "nearest" and (quantization := build.quantization_of(node)):
                fill = value_of(build.quantize(constant(resize.fill, FLOAT32), quantization)).item()
                return Node(replace(resize, output=quantization, fill=float(fill)), y.inputs, y.name)
    return None


def transpose_before_enlarging(node: Node, users: Users) -> Node | None:
    """A segmenter enlarges its scores last of all. They go back to channels-first while they are still small."""
    match node:
        case Node(Transpose(order), (Node(Resize() as resize, (x,)) as y,)) if users[y] == 1:
            grows = all(enlarges(scaling, x.shape[scaling.axis]) for scaling in resize.scalings)
            if grows and (permuted := resize.permuted(order)):
                return Node(permuted, [build.transpose(x, order)], y.name)
    return None


def enlarges(scaling: Scaling, size: Size) -> bool:
    """A size that comes from the request is nearly always that of the whole image, so it counts as larger."""
    if scaling.scale and not isinstance(scaling.scale, Dim):
        return scaling.scale > 1
    return isinstance(scaling.size, Dim) or (isinstance(size, int) and scaling.size > size)
