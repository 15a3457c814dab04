"""Arithmetic, on tensors and on the shapes that exporters compute."""

from functools import reduce

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph import build
from bytemill.graph.folding import is_constant
from bytemill.graph.nodes import Node
from bytemill.graph.operators.call import Call, dtype_of, operator
from bytemill.graph.ops.elementwise import Function


@operator("Add", "Sub", "Mul", "Div", "Equal")
def binary(call: Call) -> Node:
    return build.apply(call.op_type.lower(), call.input(0), call.input(1))


@operator("Sqrt", "Exp", "Floor", "Ceil")
def unary(call: Call) -> Node:
    return build.apply(call.op_type.lower(), call.input())


@operator("Sum", "Max", "Min")
def variadic(call: Call) -> Node:
    function = {"Sum": "add", "Max": "at_least", "Min": "at_most"}[call.op_type]
    operands = [call.input(), *map(call.input, range(1, len(call.inputs)))]
    if function != "add":  # a clamp passes on the NaNs of its first operand, and fuses with the layer that made it
        operands.sort(key=is_constant)
    return reduce(lambda a, b: build.apply(function, a, b), operands)


@operator("Neg")
def negate(call: Call) -> Node:
    return build.apply("mul", call.input(), -1)


@operator("Mod")
def remainder(call: Call) -> Node:
    if call.attribute("fmod", 0):
        raise UnsupportedModel("fmod is not supported")
    return build.apply("mod", call.input(0), call.input(1))


@operator("Where")
def where(call: Call) -> Node:
    return build.elementwise(Function("where"), *map(call.input, range(3)))


@operator("Cast")
def cast(call: Call) -> Node:
    return build.cast(call.input(), dtype_of(call.attribute("to", 0)))


@operator("BatchNormalization")
def batch_normalization(call: Call) -> Node:
    if call.attribute("training_mode", 0) or call.output_count > 1:
        raise UnsupportedModel("training mode is not supported; export the model in eval mode")
    x = call.real()
    if x.rank < 2:
        raise InvalidArgument("the input must have a batch and a channel axis")
    scale, bias, mean, variance = (
        build.reshape(call.real(index), (x.shape[1],) + (1,) * (x.rank - 2)) for index in range(1, 5)
    )
    deviation = build.apply("sqrt", build.apply("add", variance, call.attribute("epsilon", 1e-5)))
    factor = build.apply("div", scale, deviation)
    shift = build.apply("sub", bias, build.apply("mul", mean, factor))
    return build.apply("add", build.apply("mul", x, factor), shift)
