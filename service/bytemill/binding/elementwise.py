"""Elementwise formulas, compiled for the native map: one pass over memory for any chain of operations."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from bytemill._native import lib
from bytemill.binding.plan import NATIVE_DTYPES
from bytemill.binding.strides import at_least_two, broadcast_strides, merged_axes
from bytemill.tensors import Shape

_COMMUTATIVE = {"add", "mul", "equal", "int_add", "int_mul", "int_equal", "and", "or", "xor"}
_ON_BITS = {"keep_if", "keep_unless", "and", "or", "xor"}  # their result is of the kind of their first operand
_FLOAT_TO_INTEGER = {"round", "truncate", "equal", "less", "less_equal", "is_nan"}

Lanes = Literal["narrow", "wide", "wide_unsigned"]
# The types of a map's floats and integers.
_LANE_TYPES = {"narrow": ("f4", "i4"), "wide": ("f8", "i8"), "wide_unsigned": ("f8", "u8")}


class Value(NamedTuple):
    """A float or an integer within a formula. `code` is "constant" or a `bm_map_code` in lower case."""

    code: str
    is_float: bool
    operands: tuple[int, ...] = ()  # earlier values
    detail: int = 0  # a constant's bits, or the input that a load reads


class Formula:
    """A function of some inputs' elements, built up value by value. Each method returns a value's number."""

    def __init__(self, input_dtypes: Sequence[np.dtype[Any]], lanes: Lanes) -> None:
        self.input_dtypes, self.lanes = tuple(input_dtypes), lanes
        self.values: list[Value] = []

    def _number(self, value: Value) -> int:
        if value not in self.values:
            self.values.append(value)
        return self.values.index(value)

    def is_float(self, number: int) -> bool:
        return self.values[number].is_float

    def load(self, index: int, as_float: bool) -> int:
        return self._number(Value("load_float" if as_float else "load_int", as_float, detail=index))

    def load_for_half(self, index: int) -> int:
        return self._number(Value("load_for_half", True, detail=index))

    def lane_type(self, is_float: bool) -> np.dtype[Any]:
        return np.dtype(_LANE_TYPES[self.lanes][not is_float])

    def constant(self, number: float, as_float: bool) -> int:
        dtype = self.lane_type(as_float)
        bits = np.array(number).astype(dtype).view(f"i{dtype.itemsize}")
        return self._number(Value("constant", as_float, detail=int(bits)))

    def apply(self, code: str, *operands: int) -> int:
        gives_float = not code.startswith("int_") and code not in _FLOAT_TO_INTEGER
        return self._number(Value(code, self.is_float(operands[0]) if code in _ON_BITS else gives_float, operands))

    def native_map(
        self, result: int, dtype: np.dtype[Any], shapes: Sequence[Shape], shape: Shape, saturate: bool
    ) -> dict[str, object]:
        """The `bm_map` that computes `result` for inputs of these `shapes`, broadcast to `shape`, as `dtype`.

        An int32 that is stored in a byte wraps, unless told to `saturate`.
        """
        rank = len(shape)
        axes = at_least_two(merged_axes(shape, [broadcast_strides(own, rank) for own in shapes]), len(shapes))
        inputs = [(NATIVE_DTYPES[own], [axis.strides[i] for axis in axes]) for i, own in enumerate(self.input_dtypes)]
        code = _Assembler(self, result)
        return {
            "rank": len(axes),
            "shape": [axis.size for axis in axes],
            "inputs": inputs,
            "input_count": len(inputs),
            "instructions": code.instructions,
            "instruction_count": len(code.instructions),
            "constants": code.constants,
            "lanes": getattr(lib, f"BM_MAP_{self.lanes.upper()}"),
            "slot_count": code.slot_count + 1,
            "result_is_float": self.values[result].is_float,
            "saturates": saturate,
            "output_dtype": NATIVE_DTYPES[dtype],
        }


class _Assembler:
    """Orders a formula for the one accumulator. A value is saved to a slot only if it is needed later."""

    def __init__(self, formula: Formula, result: int) -> None:
        self.values = values = formula.values
        self.uses = Counter([result])
        for number in range(result, -1, -1):
            self.uses.update(values[number].operands if self.uses[number] else ())
        self.constants: list[int] = []
        self.slot_count = 0
        self.at_hand: dict[int, tuple[int, int]] = {}  # the source and operand of each value that needs no computing
        for number in self.uses:
            code, is_float, _, detail = values[number]
            if code == "constant":
                self.at_hand[number] = lib.BM_MAP_CONSTANT, len(self.constants)
                self.constants.append(detail)
            elif code.startswith("load") and formula.input_dtypes[detail] == formula.lane_type(is_float):
                self.at_hand[number] = lib.BM_MAP_INPUT, detail
        self.instructions: list[tuple[int, int, int]] = []
        self._compute(result)

    def _emit(self, code: str, source: int = lib.BM_MAP_SLOT, operand: int = 0) -> None:
        self.instructions.append((getattr(lib, f"BM_MAP_{code.upper()}"), source, operand))

    def _save(self, number: int) -> None:
        if number not in self.at_hand:
            self.at_hand[number] = lib.BM_MAP_SLOT, self.slot_count
            self.slot_count += 1
            self._emit("save", *self.at_hand[number])

    def _compute(self, number: int) -> None:
        """Leave a value in the accumulator."""
        if number in self.at_hand:
            self._emit("recall", *self.at_hand[number])
            return
        code, _, operands, detail = self.values[number]
        if len(operands) == 2:
            swap = code in _COMMUTATIVE and operands[0] in self.at_hand
            first, second = reversed(operands) if swap else operands
            if second not in self.at_hand:
                self._compute(second)
                self._save(second)
            self._compute(first)
            self._emit(code, *self.at_hand[second])
        elif operands:
            self._compute(operands[0])
            self._emit(code)
        else:
            self._emit(code, lib.BM_MAP_INPUT, detail)
        if self.uses[number] > 1:
            self._save(number)
