"""Fuses a Gelu, SiLU or HardSwish into the float layer before it."""

import math
from dataclasses import replace

from bytemill.graph.builders import build
from bytemill.graph.ir.nodes import Node
from bytemill.graph.primitives.conv_fusion import Activation
from bytemill.graph.primitives.convolution import Conv
from bytemill.graph.primitives.elementwise import Function
from bytemill.graph.rewrites.driver import Users

_GELUS: dict[str, Activation] = {"gelu": "gelu", "gelu_tanh": "gelu_tanh"}
_ARITHMETIC = ("add", "mul", "div", "at_least", "at_most")
# The gate of a HardSwish, as what `_ramp` finds: x / 6 + 1 / 2, held between 0 and 1.
_HARD_GATE = (1 / 6, 0.5, 0.0, 1.0)


def fuse_activation(node: Node, users: Users) -> Node | None:
    match node:
        case Node(Function(name), (y,)) if name in _GELUS and users[y] == 1:
            return _with_activation(y, _GELUS[name])
    product, steps = _steps_before(node, users, ("mul", "div"))  # some exporters divide by 6 last
    if not isinstance(product.op, Function) or product.op.name != "mul" or (steps and users[product] > 1):
        return None
    for y, gate in (product.inputs, product.inputs[::-1]):
        if users[y] == 2 and users[gate] == 1:
            match gate:
                case Node(Function("sigmoid"), (source,)) if source is y and not steps:
                    return _with_activation(y, "silu")
            source, gate_steps = _steps_before(gate, users, _ARITHMETIC)
            if source is y and all(map(_is_near, _ramp(gate_steps + steps), _HARD_GATE)):
                return _with_activation(y, "hard_swish")
    return None


def _with_activation(y: Node, activation: Activation) -> Node | None:
    conv = y.op
    if not isinstance(conv, Conv) or conv.input or conv.output or conv.fusion.activation:
        return None
    return Node(replace(conv, fusion=replace(conv.fusion, activation=activation)), y.inputs, y.name)


def _steps_before(node: Node, users: Users, names: tuple[str, ...]) -> tuple[Node, list[tuple[str, float]]]:
    """The tensor that `node` is made from by these functions with plain numbers, and those steps in order."""
    steps: list[tuple[str, float]] = []
    while (
        isinstance(node.op, Function) and node.op.name in names and len(steps) < 6 and (not steps or users[node] == 1)
    ):
        x, other = node.inputs
        if node.op.name != "div" and build.scalar_of(x) is not None:
            x, other = other, x
        if (number := build.scalar_of(other)) is None or x.shape != node.shape:
            break
        steps.insert(0, (node.op.name, number))
        node = x
    return node, steps


def _ramp(steps: list[tuple[str, float]]) -> tuple[float, float, float, float]:
    """The steps as one line that is held between two limits: its slope, its value at zero, and the limits."""
    slope, start, low, high = 1.0, 0.0, -math.inf, math.inf
    for name, number in steps:
        if name == "add":
            start, low, high = start + number, low + number, high + number
        elif name == "at_least":
            low, high = max(low, number), max(high, number)
        elif name == "at_most":
            low, high = min(low, number), min(high, number)
        else:
            factor = math.nan if not number > 0 else number if name == "mul" else 1 / number
            slope, start, low, high = slope * factor, start * factor, low * factor, high * factor
    return slope, start, low, high


def _is_near(found: float, wanted: float) -> bool:
    """Files round 1/6 in different ways."""
    return math.isclose(found, wanted, rel_tol=1e-6)
