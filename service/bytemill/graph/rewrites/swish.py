"""Recognizes SiLU and HardSwish, each of which is x times a gate, however a file spells them.

As single functions they have the same bits in a map as in the layer that absorbs them.
"""

import math

from bytemill.graph.builders import build
from bytemill.graph.ir.nodes import FLOAT32, Node
from bytemill.graph.rewrites.driver import Users
from bytemill.graph.rewrites.matching import function_of, operand_orders, with_number

Steps = list[tuple[str, float]]

_ARITHMETIC = ("add", "mul", "div", "at_least", "at_most")
# The gate of a HardSwish, as what `_ramp` finds: x / 6 + 1 / 2, held between 0 and 1.
_HARD_GATE = (1 / 6, 0.5, 0.0, 1.0)


def recognize_swish(node: Node, users: Users) -> Node | None:
    if node.dtype != FLOAT32:
        return None
    product, last_steps = _steps_before(node, ("mul", "div"))  # some exporters divide by 6 last
    for x, gate in operand_orders(product, "mul"):
        if function_of(gate) == "sigmoid" and gate.inputs[0] is x and not last_steps:
            return build.apply("silu", x)
        source, steps = _steps_before(gate, _ARITHMETIC, start=x)
        if source is x and all(map(_is_near, _ramp(steps + last_steps), _HARD_GATE)):
            return build.apply("hard_swish", x)
    return None


def _steps_before(node: Node, functions: tuple[str, ...], start: Node | None = None) -> tuple[Node, Steps]:
    """The tensor, no further back than `start`, that gives `node` by these functions with numbers, and the steps."""
    steps: Steps = []
    while node is not start and len(steps) < 6 and (step := with_number(node, *functions)):
        steps.insert(0, (step.function, step.number))
        node = step.x
    return node, steps


def _ramp(steps: Steps) -> tuple[float, float, float, float]:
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
