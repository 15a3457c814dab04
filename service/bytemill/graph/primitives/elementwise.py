"""Primitives that compute each element alone. Operands have the result's rank, or rank 0.

None runs by itself: the last rewrite gathers them into the members of a `Fused` map.
"""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from bytemill.binding.elementwise import Lanes
from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.ir.nodes import (
    FLOAT16,
    FLOAT32,
    DType,
    Intermediate,
    KeepsRows,
    Node,
    Op,
    Order,
    Type,
    check_dtype,
)
from bytemill.graph.primitives.formula_writer import FormulaWriter
from bytemill.graph.primitives.functions import FUNCTIONS, WIDE_TYPES, Definition
from bytemill.graph.sizes.dims import broadcast_shapes
from bytemill.tensors import Array


class Elementwise(Intermediate, KeepsRows):
    foldable = True

    @abstractmethod
    def result_dtype(self, inputs: Sequence[Node]) -> DType:
        """Raises InvalidArgument if the inputs' dtypes do not fit."""

    @abstractmethod
    def write(self, writer: FormulaWriter, operands: Sequence[int]) -> int:
        """Add the op to a map's formula, and return the number of its value there."""

    def lanes(self, dtypes: Sequence[DType]) -> Lanes:
        """The kind of map that can compute it from operands of these types."""
        return "wide_unsigned" if np.uint64 in dtypes else "wide" if set(dtypes) & set(WIDE_TYPES) else "narrow"

    def infer(self, inputs: Sequence[Node]) -> Type:
        return self.result_dtype(inputs), broadcast_shapes(*(node.shape for node in inputs))

    def permuted(self, order: Order) -> Op:
        return self


class Function(Elementwise):
    """One of `FUNCTIONS`."""

    name: str

    @property
    def definition(self) -> Definition:
        return FUNCTIONS[self.name]

    def result_dtype(self, inputs: Sequence[Node]) -> DType:
        if len(inputs) != self.definition.arity:
            raise InvalidArgument(f"{self.name} has {len(inputs)} operands; it takes {self.definition.arity}")
        operands = inputs[1:] if self.definition.selects else inputs
        if self.definition.selects and inputs[0].dtype.kind != "b":
            raise InvalidArgument(f"its condition is {inputs[0].dtype}; it must be bool")
        if len({node.dtype for node in operands}) > 1:
            listed = " and ".join(node.dtype.name for node in operands)
            raise InvalidArgument(f"its operands are {listed}; they must have one type")
        return np.dtype(bool) if self.definition.compares else operands[0].dtype

    def evaluate(self, inputs: Sequence[Array]) -> Array | None:
        return self.definition.evaluate and np.asarray(self.definition.evaluate(*inputs))

    def check_kernel(self, inputs: Sequence[Node]) -> None:
        check_dtype(dtype := inputs[-1].dtype)
        if not self.definition.code_for(dtype):
            raise UnsupportedModel(f"it is not supported on {dtype} tensors")

    def write(self, writer: FormulaWriter, operands: Sequence[int]) -> int:
        code = self.definition.code_for(writer.dtypes[operands[-1]])
        assert code
        values = [writer.value(operand, writer.dtypes[operand].kind == "f") for operand in operands]
        if self.definition.selects:
            condition, yes, no = values
            values = [
                writer.formula.apply("keep_if", yes, condition),
                writer.formula.apply("keep_unless", no, condition),
            ]
        return writer.formula.apply(code, *values)


class Cast(Elementwise):
    to: DType

    def result_dtype(self, inputs: Sequence[Node]) -> DType:
        return self.to

    def check_kernel(self, inputs: Sequence[Node]) -> None:
        check_dtype(inputs[0].dtype)
        check_dtype(self.to)

    def lanes(self, dtypes: Sequence[DType]) -> Lanes:
        """A narrow map can load any type, and go on computing with the result. But a test for zero needs every bit."""
        return "wide" if self.to in WIDE_TYPES or (self.to.kind == "b" and dtypes[0] in WIDE_TYPES) else "narrow"

    def evaluate(self, inputs: Sequence[Array]) -> Array | None:
        """NumPy leaves it to the CPU which integer a NaN or a huge float becomes."""
        return None if inputs[0].dtype.kind == "f" and self.to.kind in "iu" else inputs[0].astype(self.to)

    def write(self, writer: FormulaWriter, operands: Sequence[int]) -> int:
        (x,) = operands
        source, formula = writer.dtypes[x], writer.formula
        if self.to.kind == "b":
            is_float = source.kind == "f"
            code, zero = "equal" if is_float else "int_equal", formula.constant(0, is_float)
            return formula.apply(
                "xor", formula.apply(code, writer.value(x, is_float), zero), formula.constant(1, False)
            )
        if source.kind == "f" and source.itemsize <= formula.lane_type(True).itemsize:
            real = writer.value(x, as_float=True)
            # For any other type, storing does the rest.
            return formula.apply("truncate", real) if self.to == formula.lane_type(False) else real
        if source == np.float64 and self.to == FLOAT16:
            return writer.load_for_half(x)
        return writer.value(x, as_float=self.to.kind == "f")


class Quantize(Elementwise):
    """(x, scale, zero point) -> saturate(round(x / scale) + zero point); NaN counts as 0."""

    def result_dtype(self, inputs: Sequence[Node]) -> DType:
        return inputs[2].dtype

    def write(self, writer: FormulaWriter, operands: Sequence[int]) -> int:
        """All but the saturation, which the map adds unless storing the result does it for free."""
        (x, scale, zero_point), formula = operands, writer.formula
        steps = formula.apply("round", formula.apply("div", writer.value(x, True), writer.value(scale, True)))
        if writer.literal(zero_point) == 0:
            return steps
        return formula.apply("int_add", steps, writer.value(zero_point, False))


class Dequantize(Elementwise):
    """(x, scale, zero point) -> float(x - zero point) * scale."""

    def result_dtype(self, inputs: Sequence[Node]) -> DType:
        return FLOAT32

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        x, scale, zero_point = inputs
        result: Array = (x.astype(np.int32) - zero_point).astype(np.float32) * scale
        return result

    def write(self, writer: FormulaWriter, operands: Sequence[int]) -> int:
        (x, scale, zero_point), formula = operands, writer.formula
        if writer.literal(zero_point) == 0:
            centred = writer.value(x, True)
        elif writer.dtypes[x].itemsize < 4:  # exact in float32 too
            centred = formula.apply("sub", writer.value(x, True), writer.value(zero_point, True))
        else:
            difference = formula.apply("int_sub", writer.value(x, False), writer.value(zero_point, False))
            centred = formula.apply("to_float", difference)
        return formula.apply("mul", centred, writer.value(scale, True))
