"""The QOperator forms. Each is its float operator between a Dequantize and a Quantize.

The rewrites then find the same int8 layers in them as in a QDQ model.
"""

from collections.abc import Sequence
from dataclasses import replace

from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant
from bytemill.graph.ir.nodes import Node
from bytemill.graph.onnx.operators.onnx_node import MICROSOFT, OnnxNode, operator
from bytemill.graph.onnx.operators.quantizing import dequantized, quantized


def _real(node: OnnxNode, index: int, axis: int = 1) -> Node:
    """The input at `index`, followed by its scale and zero point."""
    return dequantized(node.input(index), node.input(index + 1), node.optional(index + 2), axis)


def _bias(node: OnnxNode, index: int, input_scale: Node, weight_scale: Node) -> Node | None:
    bias = node.optional(index)
    return bias and dequantized(bias, build.apply("mul", weight_scale, input_scale), None, -1)


def _in_float(node: OnnxNode, inputs: Sequence[Node | None]) -> Node:
    return replace(node, op_type=node.op_type.removeprefix("QLinear").removeprefix("Q"), inputs=inputs).as_standard()


def _requantized(node: OnnxNode, y: Node, index: int, like: int = 0) -> Node:
    zero_point = node.optional(index + 1) or constant(0, node.input(like).dtype)
    return quantized(y, node.input(index), zero_point)


@operator("QLinearConv")
def conv(node: OnnxNode) -> Node:
    inputs = [_real(node, 0), _real(node, 3, axis=0), _bias(node, 8, node.input(1), node.input(4))]
    return _requantized(node, _in_float(node, inputs), 6)


@operator("QLinearMatMul")
def mat_mul(node: OnnxNode) -> Node:
    inputs = [_real(node, 0, axis=-2), _real(node, 3, axis=-1)]
    return _requantized(node, _in_float(node, inputs), 6)


@operator("QGemm", domain=MICROSOFT)
def gemm(node: OnnxNode) -> Node:
    weights = _real(node, 3, axis=0 if node.attribute("transB", 0) else 1)
    inputs = [_real(node, 0), weights, _bias(node, 6, node.input(1), node.input(4))]
    # Its bias is in accumulator units, so alpha scales it too.
    attributes = {**node.attributes, "beta": node.attribute("alpha", 1.0)}
    y = _in_float(replace(node, attributes=attributes), inputs)
    return _requantized(node, y, 7) if node.optional(7) else y


@operator("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def binary(node: OnnxNode) -> Node:
    return _requantized(node, _in_float(node, [_real(node, 0), _real(node, 3)]), 6)


@operator("QLinearSigmoid", "QLinearLeakyRelu", domain=MICROSOFT)
def unary(node: OnnxNode) -> Node:
    return _requantized(node, _in_float(node, [_real(node, 0)]), 3)


@operator("QLinearSoftmax", domain=MICROSOFT)
def softmax(node: OnnxNode) -> Node:
    attributes = {"axis": node.attribute("axis", -1)}
    return unary(replace(node, opset=node.attribute("opset", 13), attributes=attributes))


@operator("QLinearAveragePool", "QLinearGlobalAveragePool", domain=MICROSOFT)
def average_pool(node: OnnxNode) -> Node:
    if not node.attribute("channels_last", 0):
        return unary(node)
    y = _in_float(node, [build.channels_first(_real(node, 0))])
    return _requantized(node, build.channels_last(y), 3)


@operator("QLinearConcat", domain=MICROSOFT)
def concat(node: OnnxNode) -> Node:
    parts = [_real(node, index) for index in range(2, len(node.inputs), 3)]
    return _requantized(node, _in_float(node, parts), 0, like=2)
