"""Matches patterns against an ONNX graph, following values into the bodies of Loop and If.

A pattern is a tree of `op(...)`. A string in it is a variable, which stands for one tensor wherever it appears, and a
number stands for a constant whose elements all equal it. Matching looks only where the pattern leads, so its time does
not grow with the graph.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from bytemill.tensors import Array

_MOST_CONSTANT_ELEMENTS = 2**16
_MOST_DEPTH = 8  # of nodes that change nothing, or that compute a constant, in a row
_MOST_ENTRIES = 16  # no pattern has a node with more inputs, outputs and attributes, and many loops may lead to one
_DEFAULTS = {"axis": 0, "keepdims": 1, "noop_with_empty_axes": 0, "start": 0, "new_axis": 0}
_IGNORED = ("allowzero", "saturate", "round_mode", "dtype", "body", "then_branch", "else_branch")


class Pattern(NamedTuple):
    op_type: str
    operands: tuple[Any, ...]
    attributes: Mapping[str, Any]


def op(op_type: str, *operands: Any, **attributes: Any) -> Pattern:
    """A node, with the attributes that differ from their defaults. `axes` is always its last operand.

    The operands of an If go on with the result of each branch, and those of a Loop with the outputs of its body.
    """
    return Pattern(op_type, operands, attributes)


def either(*choices: Any) -> Pattern:
    return op("either", *choices)


def body_input(index: int, depth: int = 1) -> Pattern:
    """An input of the body that lies within `depth` loops."""
    return op("body input", index=index, depth=depth)


def named(variable: str, value: object, pattern: Any) -> Pattern:
    """`pattern`, which sets a variable to `value` if it matches."""
    return op("named", pattern, variable=variable, value=value)


ABSENT, EMPTY, ANYTHING = op("absent"), op("empty"), op("anything")


class Scope:
    """The tensors that the nodes of one graph can name. `depth` counts the loops around it."""

    def __init__(
        self, graph: GraphProto, read: Callable[[TensorProto], Array], outer: Scope | None = None, depth: int = 0
    ) -> None:
        self.read, self.depth, self.is_main = read, depth, outer is None
        own: dict[str, Any] = {entry.name: index for index, entry in enumerate(graph.input)}
        own |= {tensor.name: tensor for tensor in graph.initializer}
        own |= {name: node for node in graph.node for name in node.output}
        self.makers: ChainMap[str, tuple[Any, Scope]] = (outer.makers if outer else ChainMap()).new_child()
        self.makers.update({name: (maker, self) for name, maker in own.items() if name})
        self._inner: dict[tuple[str, str], tuple[Scope, list[str]]] = {}
        self._values: dict[tuple[str, int], Value] = {}

    def results(self, node: NodeProto, attribute: str) -> list[Value]:
        """The outputs of a branch or a body."""
        if (key := (node.output[0], attribute)) not in self._inner:
            graph = next((entry.g for entry in node.attribute if entry.name == attribute), GraphProto())
            scope = Scope(graph, self.read, self, self.depth + (node.op_type == "Loop"))
            self._inner[key] = scope, [entry.name for entry in graph.output[:_MOST_ENTRIES]]
        scope, names = self._inner[key]
        return [scope.value(name) for name in names]

    def value(self, name: str, depth: int = 0) -> Value:
        """A tensor, seen through the nodes that only pass it on."""
        maker, scope = self.makers.get(name, (None, self))
        if (name, depth) not in scope._values:
            scope._values[name, depth] = scope._own_value(name, maker, depth)
        return scope._values[name, depth]

    def _own_value(self, name: str, maker: object, depth: int) -> Value:
        if isinstance(maker, TensorProto):
            return Value(name, self, None, self.small(maker))
        if not isinstance(maker, NodeProto) or maker.domain not in ("", "ai.onnx") or depth > _MOST_DEPTH:
            return Value(name, self, maker if isinstance(maker, int) else None)
        if len(maker.input) + len(maker.output) + len(maker.attribute) > _MOST_ENTRIES:
            return Value(name, self, None)
        if maker.op_type == "Identity" and maker.input:
            return self.value(maker.input[0], depth + 1)
        return Value(name, self, maker, self.constant(maker, depth))

    def small(self, tensor: TensorProto) -> Array | None:
        return self.read(tensor) if math.prod(tensor.dims) <= _MOST_CONSTANT_ELEMENTS else None

    def constant(self, node: NodeProto, depth: int) -> Array | None:
        """Patterns hold only small whole numbers, which a cast leaves as they are."""
        if node.op_type == "Constant" and len(node.attribute) == 1:
            with suppress(ValueError):
                given = helper.get_attribute_value(node.attribute[0])
                array = self.small(given) if isinstance(given, TensorProto) else np.array(given)
                return array if array is not None and array.dtype.kind in "biuf" else None
        if node.op_type in ("Cast", "CastLike") and node.input:
            return self.value(node.input[0], depth + 1).constant
        return None


@dataclass(frozen=True)
class Value:
    """`maker` is a node, or the number of a graph's input."""

    name: str
    scope: Scope
    maker: NodeProto | int | None
    constant: Array | None = None

    def is_same(self, other: Value) -> bool:
        if self.constant is not None and other.constant is not None:
            return np.array_equal(self.constant, other.constant)
        return (self.name, self.scope) == (other.name, other.scope)

    def parts(self) -> tuple[list[Value], dict[str, Any]]:
        """The operands and attributes of its node, in the form that `op` describes."""
        node, scope = self.maker, self.scope
        assert isinstance(node, NodeProto)
        operands = [scope.value(name) for name in node.input]
        given = {entry.name: entry for entry in node.attribute if entry.name not in _IGNORED}
        if axes := given.pop("axes", None):
            operands.append(Value("", scope, None, np.array(axes.ints[:_MOST_ENTRIES])))
        attributes = {name: entry.i for name, entry in given.items() if entry.i != _DEFAULTS.get(name)}
        place = list(node.output).index(self.name)
        if node.op_type == "If":
            operands += [
                x for branch in ("then_branch", "else_branch") for x in scope.results(node, branch)[place:][:1]
            ]
        elif node.op_type == "Loop":
            operands, attributes = operands + scope.results(node, "body"), {"output": place}
        return operands, attributes


Found = Mapping[str, Any]


def matches(pattern: Any, value: Value, found: Found) -> Iterator[Found]:
    """Each way in which the pattern fits, as `found` with the pattern's variables added.

    A variable takes a tensor of the main graph, or a constant.
    """
    constant = value.constant
    match pattern:
        case str() if pattern in found:
            yield from [found] * found[pattern].is_same(value)
        case str() if value.name and (value.scope.is_main or constant is not None):
            yield {**found, pattern: value}
        case int() if constant is not None and constant.size and (constant == pattern).all():
            yield found
        case Pattern("either", choices):
            yield from (more for choice in choices for more in matches(choice, value, found))
        case Pattern("named", (inner,), attributes):
            yield from matches(inner, value, {**found, attributes["variable"]: attributes["value"]})
        case Pattern("anything"):
            yield found
        case Pattern("absent") if not value.name:
            yield found
        case Pattern("empty") if constant is not None and not constant.size:
            yield found
        case Pattern("body input", (), place) if place == {"index": value.maker, "depth": value.scope.depth}:
            yield found
        case Pattern(op_type, patterns, wanted) if (
            isinstance(value.maker, NodeProto) and value.maker.op_type == op_type
        ):
            operands, attributes = value.parts()
            if attributes == wanted and len(operands) == len(patterns):
                yield from _all_match(patterns, operands, found)


def _all_match(patterns: Sequence[Any], values: Sequence[Value], found: Found) -> Iterator[Found]:
    if not patterns:
        yield found
        return
    for more in matches(patterns[0], values[0], found):
        yield from _all_match(patterns[1:], values[1:], more)
