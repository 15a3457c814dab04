"""The questions that many rules ask of a node. Each gives None, or nothing, for a node of another form."""

import math
from typing import NamedTuple

import numpy as np

from bytemill.graph.builders import build
from bytemill.graph.builders.folding import is_constant, value_of
from bytemill.graph.ir.nodes import Node
from bytemill.graph.primitives.elementwise import Function
from bytemill.graph.primitives.movement import Expand
from bytemill.tensors import Array

SQUARE_ROOTS = ("sqrt", "half_power")  # they differ only at -infinity and -0
_COMMUTATIVE = ("add", "mul", "at_least", "at_most", "equal", "and", "or")


class WithNumber(NamedTuple):
    function: str
    x: Node
    number: float


class WithVector(NamedTuple):
    """`values` has one number for each position on the last axis of `x`."""

    function: str
    x: Node
    values: Array


def function_of(node: Node) -> str | None:
    """The name of the elementwise function that the node applies."""
    return node.op.name if isinstance(node.op, Function) else None


def operand_orders(node: Node, *functions: str) -> list[tuple[Node, Node]]:
    """The two operands of one of these functions, in each order that gives the same result."""
    if (function := function_of(node)) not in functions:
        return []
    a, b = node.inputs
    return [(a, b), (b, a)] if function in _COMMUTATIVE else [(a, b)]


def with_number(node: Node, *functions: str) -> WithNumber | None:
    """The node as `function(x, number)`."""
    for x, other in operand_orders(node, *functions):
        if x.shape == node.shape and (number := build.scalar_of(other)) is not None:
            return WithNumber(function_of(node) or "", x, number)
    return None


def with_vector(node: Node, *functions: str) -> WithVector | None:
    """The node as `function(x, values)`, for a constant that varies along the last axis at most, as a bias does."""
    for x, other in operand_orders(node, *functions):
        if x.rank and x.shape == node.shape and isinstance(width := x.shape[-1], int) and is_vector(other):
            return WithVector(function_of(node) or "", x, np.broadcast_to(value_of(other).ravel(), width))
    return None


def is_vector(node: Node) -> bool:
    """Whether it is a constant that varies along its last axis at most."""
    return is_constant(node) and all(size == 1 for size in node.shape[:-1])


def unexpanded(node: Node) -> Node:
    """The tensor that the node repeats, or else the node."""
    return node.inputs[0] if isinstance(node.op, Expand) else node


def number_of(node: Node) -> float:
    """The one constant number that fills the node. Otherwise NaN, with which every comparison fails."""
    number = build.scalar_of(unexpanded(node))
    return math.nan if number is None else number
