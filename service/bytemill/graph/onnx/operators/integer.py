"""Exact int32 sums, as dynamic quantization uses them, and ONNX Runtime's fused forms of those."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bytemill.binding.product_forms import Quantization
from bytemill.errors import InvalidArgument
from bytemill.graph.builders import build
from bytemill.graph.builders.build_integers import dynamically_quantized, zero_point_term
from bytemill.graph.builders.folding import constant, is_constant, make
from bytemill.graph.ir.nodes import BYTE_TYPES, FLOAT32, INT32, Node
from bytemill.graph.onnx.operators.convolution import by_product, conv_of, spatial_input, weights_of
from bytemill.graph.onnx.operators.matrices import stacked_product
from bytemill.graph.onnx.operators.onnx_node import MICROSOFT, OnnxNode, operator
from bytemill.graph.onnx.operators.quantizing import along, dequantized
from bytemill.graph.primitives.elementwise import Dequantize
from bytemill.graph.primitives.on_matrices import MatMul
from bytemill.graph.primitives.padding import Pad
from bytemill.graph.primitives.product import Product


class Quantized(NamedTuple):
    values: Node
    scale: Node
    zero_point: Node | None


def _accumulate(conv: Product, x: Node, zero_point: Node | None) -> Node:
    zero_point = zero_point or constant(0, x.dtype)
    if zero_point.dtype != x.dtype:
        raise InvalidArgument(f"the zero point is {zero_point.dtype}; it must be {x.dtype}")
    fixed = build.scalar_of(zero_point)
    conv = replace(conv, input=Quantization(x.dtype, 1, int(fixed or 0))).then(output=Quantization(INT32))
    if fixed is not None:
        return make(conv, x)
    # A layer's zero point is packed in, so one that varies is padded with and subtracted here.
    pads, rank = conv.window.pads, len(conv.window.kernel)
    if any(pad != 0 for pad in pads):
        widths = ((0, 0), *zip(pads[:rank], pads[rank:], strict=True), (0, 0))
        x = make(Pad(widths), x, build.reshape(zero_point, ()))
        conv = replace(conv, window=replace(conv.window, pads=(0,) * len(pads)))
    return build.apply("sub", make(conv, x), zero_point_term(conv.weights, along(zero_point, x, -2)))


def _centred(x: Node, zero_point: Node | None, axis: int) -> Node:
    """x less its zero point, in float32. A zero point with several axes already broadcasts."""
    if x.dtype not in BYTE_TYPES:
        raise InvalidArgument("both operands must be uint8 or int8")
    if not zero_point or zero_point.rank < 2 or zero_point.dtype != x.dtype:
        return dequantized(x, constant(1, np.float32), zero_point, axis)
    return build.apply("sub", build.cast(x, FLOAT32), build.cast(zero_point, FLOAT32))


def integer_product(a: Node, b: Node, a_zero: Node | None, b_zero: Node | None) -> Node:
    """`(a - a_zero) @ (b - b_zero)` in int32, with the shapes of NumPy's matmul."""
    left, right = _centred(a, a_zero, -2), _centred(b, b_zero, -1)
    if not a.rank or not b.rank:
        raise InvalidArgument("a scalar is not a matrix")
    are_weights = b.rank == 2 and is_constant(right) and isinstance(right.op, Dequantize) and 0 not in b.shape
    if are_weights and (not a_zero or a_zero.rank < 2):
        return _accumulate(Product(weights_of(build.transpose(right, (1, 0)))), a, a_zero)
    left, right = build.with_rank(left, 2), right if b.rank > 1 else build.reshape(right, (*b.shape, 1))
    y = stacked_product(MatMul(as_integers=True), left, right)
    return build.reshape(y, (*y.shape[:-2], *y.shape[-2:-1] * (a.rank > 1), *y.shape[-1:] * (b.rank > 1)))


def scaled_product(a: Quantized, b: Quantized, bias: Node | None) -> Node:
    """In the nodes that ONNX Runtime's quantizer writes, so that one rewrite fuses both forms."""
    sums = integer_product(a.values, b.values, a.zero_point, b.zero_point)
    y = build.apply("mul", build.cast(sums, FLOAT32), build.apply("mul", a.scale, b.scale))
    return build.plus(y, bias)


@operator("ConvInteger")
def conv_integer(node: OnnxNode) -> Node:
    if node.input(0).dtype not in BYTE_TYPES:
        raise InvalidArgument("both operands must be uint8 or int8")
    x, filters = spatial_input(node.input()), _centred(node.input(1), node.optional(3), axis=0)
    if not is_constant(filters):
        return by_product(node, _centred(node.input(), node.optional(2), axis=0), filters, as_integers=True)
    if not isinstance(filters.op, Dequantize):
        raise InvalidArgument("w_zero_point must be one number, or one for each filter")
    weights = weights_of(filters)
    return build.channels_first(_accumulate(conv_of(node, x, weights), x, node.optional(2)))


@operator("MatMulInteger")
def mat_mul_integer(node: OnnxNode) -> Node:
    return integer_product(node.input(0), node.input(1), node.optional(2), node.optional(3))


@operator("MatMulIntegerToFloat", domain=MICROSOFT)
def mat_mul_integer_to_float(node: OnnxNode) -> Node:
    a, b = (Quantized(node.input(i), node.real(2 + i), node.optional(4 + i)) for i in range(2))
    return scaled_product(a, b, node.optional(6))


@operator("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_mat_mul(node: OnnxNode) -> Node:
    a = Quantized(*dynamically_quantized(node.real()))
    return scaled_product(a, Quantized(node.input(1), node.real(2), node.optional(3)), node.optional(4))
