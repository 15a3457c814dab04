"""ConvInteger and MatMulInteger: exact int32 sums, as dynamic quantization uses them."""

from dataclasses import replace

import numpy as np

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph import build
from bytemill.graph.folding import constant, make
from bytemill.graph.nodes import BYTE_TYPES, INT32, Node
from bytemill.graph.onnx_ops.convolution import conv_of, spatial_input, weights_of
from bytemill.graph.onnx_ops.onnx_node import OnnxNode, operator
from bytemill.graph.onnx_ops.quantizing import along, dequantized
from bytemill.graph.primitives.convolution import Conv
from bytemill.graph.primitives.padding import Pad
from bytemill.graph.primitives.windows import Quantization


def _unscaled_weights(node: OnnxNode, axis: int) -> Node:
    if node.input(0).dtype not in BYTE_TYPES or node.input(1).dtype not in BYTE_TYPES:
        raise InvalidArgument("both operands must be uint8 or int8")
    return dequantized(node.input(1), constant(1, np.float32), node.optional(3), axis)


def _accumulate(conv: Conv, x: Node, zero_point: Node | None) -> Node:
    zero_point = zero_point or constant(0, x.dtype)
    if zero_point.dtype != x.dtype:
        raise InvalidArgument(f"the zero point is {zero_point.dtype}; it must be {x.dtype}")
    fixed = build.scalar_of(zero_point)
    conv = replace(conv, input=Quantization(x.dtype, 1, int(fixed or 0)), output=Quantization(INT32))
    if fixed is not None:
        return make(conv, x)
    # A layer's zero point is packed in, so one that varies is padded with and subtracted here.
    pads, rank = conv.window.pads, len(conv.window.kernel)
    if any(pad != 0 for pad in pads):
        widths = ((0, 0), *zip(pads[:rank], pads[rank:], strict=True), (0, 0))
        x = make(Pad(widths), x, build.reshape(zero_point, ()))
        conv = replace(conv, window=replace(conv.window, pads=(0,) * len(pads)))
    centred = conv.weights.real()
    sums = constant(centred.reshape(len(centred), -1).sum(1, dtype=np.int32))
    excess = build.apply("mul", build.cast(along(zero_point, x, -2), INT32), sums)
    return build.apply("sub", make(conv, x), excess)


@operator("ConvInteger")
def conv_integer(node: OnnxNode) -> Node:
    weights = weights_of(_unscaled_weights(node, axis=0))
    x = spatial_input(node.input())
    return build.channels_first(_accumulate(conv_of(node, x, weights), x, node.optional(2)))


@operator("MatMulInteger")
def mat_mul_integer(node: OnnxNode) -> Node:
    matrix = _unscaled_weights(node, axis=-1)
    if matrix.rank != 2:
        raise UnsupportedModel("B must be one matrix")
    weights = weights_of(build.transpose(matrix, (1, 0)))
    return _accumulate(Conv(weights), node.input(), node.optional(2))
