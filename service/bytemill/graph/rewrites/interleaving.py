"""Moves what follows a transposed convolution to before its interleaving, where its layers can absorb it."""

import numpy as np

from bytemill.graph.builders.folding import constant, is_constant, make, value_of
from bytemill.graph.ir.nodes import Node
from bytemill.graph.primitives.elementwise import Dequantize, Quantize
from bytemill.graph.primitives.interleave import Interleave
from bytemill.graph.rewrites.driver import Users
from bytemill.graph.rewrites.matching import function_of, is_vector

_ABSORBED = ("add", "mul", "at_least", "at_most")


def hoist_over_interleave(node: Node, users: Users) -> Node | None:
    """For an op whose other operands are constants, each with one value or one for each channel."""
    if not isinstance(node.op, Quantize | Dequantize) and function_of(node) not in _ABSORBED:
        return None
    joined, *others = sorted(node.inputs, key=is_constant)
    if not isinstance(joined.op, Interleave) or users[joined] > 1 or joined.shape != node.shape:
        return None
    if not all(map(is_vector, others)):
        return None
    parts = []
    for index, part in enumerate(joined.inputs):
        phases = joined.op.phase_count(index)
        parts.append(make(node.op, *(part if x is joined else _for_each_phase(x, phases) for x in node.inputs)))
    return Node(joined.op, parts, joined.name)


def _for_each_phase(operand: Node, phases: int) -> Node:
    return operand if operand.shape[-1:] in ((), (1,)) else constant(np.tile(value_of(operand), phases))
