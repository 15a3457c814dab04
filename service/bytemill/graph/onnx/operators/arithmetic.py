"""Arithmetic, on tensors and on the shapes that exporters compute."""

from functools import reduce

import numpy as np

from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant, is_constant, make
from bytemill.graph.ir.nodes import FLOAT16, FLOAT32, FLOAT64, INT64, Constant, Node, check_dtype
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, dtype_of, operator
from bytemill.graph.primitives.elementwise import Cast
from bytemill.graph.primitives.movement import BitCast


@operator("Add", "Sub", "Mul", "Div")
def binary(node: OnnxNode) -> Node:
    return build.apply(node.op_type.lower(), node.input(0), node.input(1))


@operator("Sqrt", "Exp", "Expm1", "Log", "Log1p", "Sigmoid", "Tanh")
@operator("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh")
def unary(node: OnnxNode) -> Node:
    return build.apply(node.op_type.lower(), node.input())


@operator("Floor", "Ceil", "Round")
def to_whole_number(node: OnnxNode) -> Node:
    x = node.input()
    return x if x.dtype.kind in "iu" else build.apply("nearest" if node.op_type == "Round" else node.op_type.lower(), x)


@operator("Erf")
def error_function(node: OnnxNode) -> Node:
    x = node.input()
    return build.cast(build.apply("erf", x if x.dtype.kind == "f" else build.cast(x, FLOAT64)), x.dtype)


@operator("Sum", "Mean", "Max", "Min")
def variadic(node: OnnxNode) -> Node:
    function = {"Max": "at_least", "Min": "at_most"}.get(node.op_type, "add")
    operands = [node.input(), *map(node.input, range(1, len(node.inputs)))]
    if function != "add":  # with the constants last, it is a clamp, which fuses with the layer before it
        operands.sort(key=is_constant)
    result = reduce(lambda a, b: build.apply(function, a, b), operands)
    return build.apply("div", result, len(operands)) if node.op_type == "Mean" else result


@operator("Neg")
def negate(node: OnnxNode) -> Node:
    return build.apply("mul", node.input(), -1)


def magnitude(x: Node) -> Node:
    if x.dtype.kind == "i":
        return build.apply("at_least", x, build.apply("mul", x, -1))
    return x if x.dtype.kind == "u" else build.apply("abs", x)


@operator("Abs")
def absolute(node: OnnxNode) -> Node:
    return magnitude(node.input())


@operator("Sign")
def sign(node: OnnxNode) -> Node:
    x = node.input()
    if x.dtype.kind == "f":  # a NaN stays
        return build.where(
            build.apply("less", constant(0, x.dtype), x), 1, build.where(build.apply("less", x, 0), -1, x)
        )
    return build.apply("at_most", x if x.dtype.kind == "u" else build.apply("at_least", x, -1), 1)


@operator("Reciprocal")
def reciprocal(node: OnnxNode) -> Node:
    return build.apply("div", constant(1, node.input().dtype), node.input())


@operator("Pow")
def power(node: OnnxNode) -> Node:
    x, exponent = node.input(0), node.input(1)
    number = build.scalar_of(exponent)
    if number in (1, 2, 3, 4) or (x.dtype.kind == "f" and number in (0.5, -0.5, -1, -2)):
        return build.with_rank(build.power(x, number), max(x.rank, exponent.rank))
    if x.dtype.kind == "f" or exponent.dtype.kind == "f":
        common = x.dtype if np.can_cast(exponent.dtype, x.dtype) else FLOAT64
    else:
        common = x.dtype if x.dtype == exponent.dtype else INT64
    return build.cast(build.apply("pow", build.cast(x, common), build.cast(exponent, common)), x.dtype)


@operator("Mod")
def remainder(node: OnnxNode) -> Node:
    return build.apply("fmod" if node.attribute("fmod", 0) else "mod", node.input(0), node.input(1))


@operator("Cast")
def cast(node: OnnxNode) -> Node:
    return build.cast(node.input(), dtype_of(node.attribute("to", 0)))


@operator("BitCast")
def bit_cast(node: OnnxNode) -> Node:
    x, to = node.input(), dtype_of(node.attribute("to", 0))
    check_dtype(to)
    if x.dtype == FLOAT32 and to.itemsize == 2:  # the graph calls float16 float32
        x = Node(Cast(FLOAT16), [x])
    if to.kind == "b" and x.dtype.itemsize == 1:  # a bool must be 0 or 1
        return build.cast(x, to)
    y = make(BitCast(to), x)
    return make(Cast(FLOAT32), y) if to == FLOAT16 else y


@operator("CastLike")
def cast_like(node: OnnxNode) -> Node:
    """The graph calls float16 tensors float32, and only a constant or a cast shows that it was one."""
    match like := node.input(1):
        case Node(Constant(stored)) | Node(Cast(), (Node() as stored,)) if stored.dtype == FLOAT16:
            return build.cast(node.input(), FLOAT16 if like.dtype == FLOAT32 else like.dtype)
    return build.cast(node.input(), like.dtype)
