"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

import numpy as np

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.build_integers import dynamically_quantized
from bytemill.graph.builders.folding import constant, is_constant, make, value_of
from bytemill.graph.ir.nodes import FLOAT32, INT32, Node
from bytemill.graph.onnx.operators.onnx_node import MICROSOFT, OnnxNode, dtype_of, operator, positive_axis
from bytemill.graph.primitives.elementwise import Dequantize, Quantize
from bytemill.graph.primitives.indexing import Gather
from bytemill.graph.sizes.dims import may_equal, show

_NARROW_TYPES = set(map(np.dtype, ("uint8", "int8", "uint16", "int16")))


def along(parameter: Node, x: Node, axis: int, block_size: int = 0) -> Node:
    """A scale or zero point, shaped to broadcast with x."""
    if all(size == 1 for size in parameter.shape):
        return build.reshape(parameter, ())
    axis = positive_axis(axis, x.rank)
    size = x.shape[axis]
    if block_size > 0 and parameter.rank == x.rank:
        if not isinstance(size, int) or size > 2**24:
            raise UnsupportedModel("blocks must lie along an axis of fixed size, at most 2^24")
        return make(Gather(axis), parameter, constant(np.arange(size) // block_size))
    if parameter.rank != 1 or not may_equal(parameter.shape[0], size):
        raise InvalidArgument(
            f"a scale or zero point of {show(parameter.shape)} does not fit axis {axis} of {show(x.shape)}"
        )
    return build.reshape(parameter, (*parameter.shape, *(1,) * (x.rank - axis - 1)))


def quantized(x: Node, scale: Node, zero_point: Node, axis: int = 1, block_size: int = 0) -> Node:
    if zero_point.dtype not in _NARROW_TYPES or scale.dtype != FLOAT32:
        raise UnsupportedModel(f"quantizing to {zero_point.dtype} with a {scale.dtype} scale is not supported")
    parameters = (along(node, x, axis, block_size) for node in (scale, zero_point))
    return build.elementwise(Quantize(), build.cast(x, FLOAT32), *parameters)


def dequantized(x: Node, scale: Node, zero_point: Node | None, axis: int = 1, block_size: int = 0) -> Node:
    zero_point = zero_point or constant(0, x.dtype)
    if zero_point.dtype != x.dtype:
        raise InvalidArgument(f"the zero point is {zero_point.dtype}; it must be {x.dtype}")
    if x.dtype.name in ("int4", "uint4") and is_constant(x) and is_constant(zero_point):
        x, zero_point = (constant(value_of(node), np.int8) for node in (x, zero_point))
    if (x.dtype not in _NARROW_TYPES and x.dtype != INT32) or scale.dtype != FLOAT32:
        raise UnsupportedModel(f"dequantizing {x.dtype} with a {scale.dtype} scale is not supported")
    parameters = (along(node, x, axis, block_size) for node in (scale, zero_point))
    return build.elementwise(Dequantize(), x, *parameters)


@operator("QuantizeLinear")
@operator("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(node: OnnxNode) -> Node:
    dtype = dtype_of(code) if (code := node.attribute("output_dtype", 0)) else np.uint8
    zero_point = node.optional(2) or constant(0, dtype)
    axis, block_size = node.attribute("axis", 1), node.attribute("block_size", 0)
    return quantized(node.input(0), node.input(1), zero_point, axis, block_size)


@operator("DequantizeLinear")
@operator("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(node: OnnxNode) -> Node:
    axis, block_size = node.attribute("axis", 1), node.attribute("block_size", 0)
    return dequantized(node.input(0), node.input(1), node.optional(2), axis, block_size)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: OnnxNode) -> list[Node]:
    return dynamically_quantized(node.real())
