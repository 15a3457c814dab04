"""Writes a fused elementwise node as a formula for the native map."""

import numpy as np

from bytemill.binding.elementwise import Formula
from bytemill.binding.plan import Plan
from bytemill.graph.nodes import BYTE_TYPES, Constant, DType, Node
from bytemill.graph.primitives.elementwise import Cast, Dequantize, Function, Fused, Quantize, Stage, fits_int32
from bytemill.graph.primitives.movement import known


def plan_fused(op: Fused, node: Node) -> tuple[Plan, list[Node]]:
    """The plan, and those of the node's inputs that it reads: the others are numbers within it."""
    writer = _Writer(node.inputs)
    last = op.stages[-1]
    saturate = isinstance(last.op, Quantize) and last.dtype in BYTE_TYPES
    for stage in op.stages:
        writer.add(stage, store_saturates=saturate and stage is last)
    shapes = [known(x.shape) for x in writer.read]
    return writer.formula.plan(writer.results[-1], node.dtype, shapes, known(node.shape), saturate), writer.read


def _literal(node: Node) -> float | None:
    fits = node.dtype.kind == "f" or fits_int32(node.dtype)
    return node.op.values.item() if isinstance(node.op, Constant) and not node.rank and fits else None


class _Writer:
    """Operands are numbered as in a `Stage`."""

    def __init__(self, inputs: tuple[Node, ...]) -> None:
        self.inputs = inputs
        self.read = [x for x in inputs if _literal(x) is None]
        self.dtypes = [x.dtype for x in inputs]
        self.formula = Formula([x.dtype for x in self.read])
        self.results: list[int] = []

    def add(self, stage: Stage, store_saturates: bool) -> None:
        match stage.op:
            case Function(name):
                as_float = stage.dtype.kind == "f"
                operands = (self.value(operand, as_float) for operand in stage.operands)
                result = self.formula.apply(name if as_float else f"int_{name}", *operands)
            case Cast(to):
                result = self.cast(stage.operands[0], to)
            case Quantize():
                result = self.quantize(*stage.operands)
                result = result if store_saturates else self.saturate(result, stage.dtype)
            case Dequantize():
                result = self.dequantize(*stage.operands)
            case _:
                raise NotImplementedError(stage.op)
        self.results.append(result)
        self.dtypes.append(stage.dtype)

    def literal(self, operand: int) -> float | None:
        return _literal(self.inputs[operand]) if operand < len(self.inputs) else None

    def value(self, operand: int, as_float: bool) -> int:
        if (number := self.literal(operand)) is not None:
            return self.formula.constant(number, as_float)
        if operand < len(self.inputs):
            return self.formula.load(self.read.index(self.inputs[operand]), as_float)
        result = self.results[operand - len(self.inputs)]
        return self.formula.apply("to_float", result) if as_float and not self.formula.is_float(result) else result

    def cast(self, x: int, to: DType) -> int:
        source = self.dtypes[x]
        if source.kind == "f" and source.itemsize <= 4:
            real = self.value(x, as_float=True)
            return self.formula.apply("truncate", real) if to == np.int32 else real  # storing does the rest
        return self.value(x, as_float=to.kind == "f" and to.itemsize <= 4)

    def quantize(self, x: int, scale: int, zero_point: int) -> int:
        formula = self.formula
        steps = formula.apply("round", formula.apply("div", self.value(x, True), self.value(scale, True)))
        return (
            steps if self.literal(zero_point) == 0 else formula.apply("int_add", steps, self.value(zero_point, False))
        )

    def saturate(self, value: int, dtype: DType) -> int:
        formula, limits = self.formula, np.iinfo(dtype)
        value = formula.apply("int_at_least", value, formula.constant(limits.min, False))
        return formula.apply("int_at_most", value, formula.constant(limits.max, False))

    def dequantize(self, x: int, scale: int, zero_point: int) -> int:
        formula = self.formula
        if self.literal(zero_point) == 0:
            centred = self.value(x, True)
        elif self.dtypes[x].itemsize < 4:  # exact in float32 too
            centred = formula.apply("sub", self.value(x, True), self.value(zero_point, True))
        else:
            difference = formula.apply("int_sub", self.value(x, False), self.value(zero_point, False))
            centred = formula.apply("to_float", difference)
        return formula.apply("mul", centred, self.value(scale, True))
