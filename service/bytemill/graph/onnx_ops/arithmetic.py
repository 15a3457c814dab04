"""Arithmetic, on tensors and on the shapes that exporters compute."""

from functools import reduce

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph import build
from bytemill.graph.folding import is_constant
from bytemill.graph.nodes import Node
from bytemill.graph.onnx_ops.onnx_node import OnnxNode, dtype_of, operator
from bytemill.graph.primitives.elementwise import Function


@operator("Add", "Sub", "Mul", "Div", "Equal")
def binary(node: OnnxNode) -> Node:
    return build.apply(node.op_type.lower(), node.input(0), node.input(1))


@operator("Sqrt", "Exp", "Floor", "Ceil")
def unary(node: OnnxNode) -> Node:
    return build.apply(node.op_type.lower(), node.input())


@operator("Sum", "Max", "Min")
def variadic(node: OnnxNode) -> Node:
    function = {"Sum": "add", "Max": "at_least", "Min": "at_most"}[node.op_type]
    operands = [node.input(), *map(node.input, range(1, len(node.inputs)))]
    if function != "add":  # with the constants last, it is a clamp, which fuses with the layer before it
        operands.sort(key=is_constant)
    return reduce(lambda a, b: build.apply(function, a, b), operands)


@operator("Neg")
def negate(node: OnnxNode) -> Node:
    return build.apply("mul", node.input(), -1)


@operator("Mod")
def remainder(node: OnnxNode) -> Node:
    if node.attribute("fmod", 0):
        raise UnsupportedModel("fmod is not supported")
    return build.apply("mod", node.input(0), node.input(1))


@operator("Where")
def where(node: OnnxNode) -> Node:
    return build.elementwise(Function("where"), *map(node.input, range(3)))


@operator("Cast")
def cast(node: OnnxNode) -> Node:
    return build.cast(node.input(), dtype_of(node.attribute("to", 0)))


@operator("BatchNormalization")
def batch_normalization(node: OnnxNode) -> Node:
    if node.attribute("training_mode", 0) or node.output_count > 1:
        raise UnsupportedModel("training mode is not supported; export the model in eval mode")
    x = node.real()
    if x.rank < 2:
        raise InvalidArgument("the input must have a batch and a channel axis")
    scale, bias, mean, variance = (
        build.reshape(node.real(index), (x.shape[1],) + (1,) * (x.rank - 2)) for index in range(1, 5)
    )
    deviation = build.apply("sqrt", build.apply("add", variance, node.attribute("epsilon", 1e-5)))
    factor = build.apply("div", scale, deviation)
    shift = build.apply("sub", bias, build.apply("mul", mean, factor))
    return build.apply("add", build.apply("mul", x, factor), shift)
