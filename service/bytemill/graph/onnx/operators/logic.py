"""Comparisons, logic, bitwise operators and Where."""

import math

import numpy as np

from bytemill.errors import InvalidArgument
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant
from bytemill.graph.ir.nodes import Node
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator


@operator("Equal", "And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
def binary(node: OnnxNode) -> Node:
    return build.apply(node.op_type.removeprefix("Bitwise").lower(), node.input(0), node.input(1))


@operator("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
def order(node: OnnxNode) -> Node:
    low, high = map(node.input, (0, 1) if node.op_type.startswith("Less") else (1, 0))
    return build.apply("less_equal" if node.op_type.endswith("OrEqual") else "less", low, high)


@operator("Not", "BitwiseNot")
def invert(node: OnnxNode) -> Node:
    x = node.input()
    return build.apply("xor", x, constant(np.array(-1).astype(x.dtype)))


@operator("BitShift")
def shift(node: OnnxNode) -> Node:
    direction = node.attribute("direction", "")
    if direction not in ("LEFT", "RIGHT"):
        raise InvalidArgument(f"direction is {direction!r:.60}; it must be LEFT or RIGHT")
    return build.apply(f"shift_{direction.lower()}", node.input(0), node.input(1))


@operator("IsNaN")
def is_nan(node: OnnxNode) -> Node:
    return build.apply("is_nan", node.input())


@operator("IsInf")
def is_infinite(node: OnnxNode) -> Node:
    x, positive, negative = node.input(), node.attribute("detect_positive", 1), node.attribute("detect_negative", 1)
    if positive and negative:
        return build.apply("equal", build.apply("abs", x), math.inf)
    return build.apply("equal", x, math.inf if positive else -math.inf if negative else math.nan)


@operator("Where")
def where(node: OnnxNode) -> Node:
    return build.where(*map(node.input, range(3)))
