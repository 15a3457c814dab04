"""The QOperator forms. Each is its float operator between a Dequantize and a Quantize.

The rewrites then find the same int8 layers in them as in a QDQ model.
"""

from collections.abc import Sequence
from dataclasses import replace

from bytemill.graph import build
from bytemill.graph.folding import constant
from bytemill.graph.nodes import Node
from bytemill.graph.operators.call import MICROSOFT, OPERATORS, Call, operator
from bytemill.graph.operators.quantizing import dequantized, quantized


def _real(call: Call, index: int, axis: int = 1) -> Node:
    """The input at `index`, followed by its scale and zero point."""
    return dequantized(call.input(index), call.input(index + 1), call.optional(index + 2), axis)


def _bias(call: Call, index: int, input_scale: Node, weight_scale: Node) -> Node | None:
    bias = call.optional(index)
    return bias and dequantized(bias, build.apply("mul", weight_scale, input_scale), None, -1)


def _in_float(call: Call, inputs: Sequence[Node | None]) -> Node:
    op_type = call.op_type.removeprefix("QLinear").removeprefix("Q")
    result = OPERATORS["", op_type](replace(call, op_type=op_type, inputs=inputs))
    assert isinstance(result, Node)
    return result


def _requantized(call: Call, y: Node, index: int, like: int = 0) -> Node:
    zero_point = call.optional(index + 1) or constant(0, call.input(like).dtype)
    return quantized(y, call.input(index), zero_point)


@operator("QLinearConv")
def conv(call: Call) -> Node:
    inputs = [_real(call, 0), _real(call, 3, axis=0), _bias(call, 8, call.input(1), call.input(4))]
    return _requantized(call, _in_float(call, inputs), 6)


@operator("QLinearMatMul")
def mat_mul(call: Call) -> Node:
    inputs = [_real(call, 0, axis=-2), _real(call, 3, axis=-1)]
    return _requantized(call, _in_float(call, inputs), 6)


@operator("QGemm", domain=MICROSOFT)
def gemm(call: Call) -> Node:
    weights = _real(call, 3, axis=0 if call.attribute("transB", 0) else 1)
    inputs = [_real(call, 0), weights, _bias(call, 6, call.input(1), call.input(4))]
    # Its bias is in accumulator units, so alpha scales it too.
    attributes = {**call.attributes, "beta": call.attribute("alpha", 1.0)}
    y = _in_float(replace(call, attributes=attributes), inputs)
    return _requantized(call, y, 7) if call.optional(7) else y


@operator("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def binary(call: Call) -> Node:
    return _requantized(call, _in_float(call, [_real(call, 0), _real(call, 3)]), 6)


@operator("QLinearSigmoid", "QLinearLeakyRelu", domain=MICROSOFT)
def unary(call: Call) -> Node:
    return _requantized(call, _in_float(call, [_real(call, 0)]), 3)


@operator("QLinearSoftmax", domain=MICROSOFT)
def softmax(call: Call) -> Node:
    attributes = {"axis": call.attribute("axis", -1)}
    return unary(replace(call, opset=call.attribute("opset", 13), attributes=attributes))


@operator("QLinearAveragePool", "QLinearGlobalAveragePool", domain=MICROSOFT)
def average_pool(call: Call) -> Node:
    if not call.attribute("channels_last", 0):
        return unary(call)
    y = _in_float(call, [build.channels_first(_real(call, 0))])
    return _requantized(call, build.channels_last(y), 3)


@operator("QLinearConcat", domain=MICROSOFT)
def concat(call: Call) -> Node:
    parts = [_real(call, index) for index in range(2, len(call.inputs), 3)]
    return _requantized(call, _in_float(call, parts), 0, like=2)
