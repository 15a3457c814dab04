"""Writes the members of a fused elementwise node as one formula for the native map."""

from collections.abc import Sequence

import numpy as np

from bytemill.binding.elementwise import Formula, Lanes
from bytemill.graph.ir.nodes import Constant, DType, Node


def _literal(node: Node) -> float | None:
    return node.op.values.item() if isinstance(node.op, Constant) and not node.rank else None


class FormulaWriter:
    """An operand is a number that counts the fused node's inputs, and then the members written so far.

    `read` has the inputs that the map loads. The others are scalars, which become numbers within the formula.
    """

    def __init__(self, inputs: Sequence[Node], lanes: Lanes) -> None:
        self._inputs = inputs
        self.read = [x for x in inputs if _literal(x) is None]
        self.dtypes = [x.dtype for x in inputs]
        self.formula = Formula([x.dtype for x in self.read], lanes)
        self.results: list[int] = []

    def add_member(self, result: int, dtype: DType) -> None:
        self.results.append(result)
        self.dtypes.append(dtype)

    def literal(self, operand: int) -> float | None:
        return _literal(self._inputs[operand]) if operand < len(self._inputs) else None

    def value(self, operand: int, as_float: bool) -> int:
        """The formula's value for an operand, as a float or an integer."""
        if (number := self.literal(operand)) is not None:
            return self.formula.constant(number, as_float)
        if operand < len(self._inputs):
            return self.formula.load(self.read.index(self._inputs[operand]), as_float)
        result = self.results[operand - len(self._inputs)]
        return self.formula.apply("to_float", result) if as_float and not self.formula.is_float(result) else result

    def load_for_half(self, operand: int) -> int:
        """A float64 input as the float32 that rounds to the same float16 as it does."""
        return self.formula.load_for_half(self.read.index(self._inputs[operand]))

    def saturate(self, value: int, dtype: DType) -> int:
        formula, limits = self.formula, np.iinfo(dtype)
        value = formula.apply("int_at_least", value, formula.constant(limits.min, False))
        return formula.apply("int_at_most", value, formula.constant(limits.max, False))
