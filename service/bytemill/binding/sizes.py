"""Sizes that remember how they were computed, so that C can compute them again for another shape of request.

Shape rules and lowerings are written for plain ints. To make a program they run once on `Traced` numbers, which act
as ints do and write each operation to a `Trace`. With n = 96, the code `(n + 1) // 2 if n > 1 else 1` gives 48 and
records a sum, a quotient and the guard `1 < n`. The trace then serves every n for which its guards hold.

Whatever needs the plain number, such as `range(n)`, `hash(n)` or NumPy, pins it: the trace gains the guard `n == 96`.
So a formula is never lost unnoticed. The price of a pin is time, since each other value of n is traced again.
"""

from __future__ import annotations

import math
import operator
import struct
import sys
from collections.abc import Callable
from numbers import Number
from typing import Any, TypeVar, cast

import numpy as np

from bytemill._native import lib

Numeric = TypeVar("Numeric", int, float)
Function = Callable[..., Any]

_INT64 = range(-(2**63), 2**63)
_EXACT_IN_DOUBLE = 2**53


class Trace:
    """A list of `bm_size_operation`s. Each one's result lies in the slot that has its index."""

    def __init__(self) -> None:
        self.operations: list[tuple[int, int, int]] = []
        self.pinned_at: list[str] = []  # the file and line of each pin, for finding out why a model is traced again
        self.is_open = True
        self._results: dict[tuple[int, int, int], Traced] = {}
        self._integers: dict[int, Traced] = {}

    def axis(self, index: int, size: int) -> int:
        """Free axis number `index`, which has `size` in the request being traced.

        A size of 1 stays a plain number, behind a guard. Broadcasting treats it apart anyway, and a model's first
        request is mostly a batch of one, for which there is then nothing to trace.
        """
        axis = self.record(lib.BM_SIZE_AXIS, index, 0, size)
        return 1 if size == 1 and type(size) is int and axis == 1 else cast(int, axis)

    def slot_of(self, size: int) -> int:
        return self.number(size).slot

    def record(self, code: int, left: int, right: int, value: Any) -> Traced:
        """Add an operation, unless the same one is there already."""
        operation = code, left, right
        result = self._results.get(operation)
        if result is None:
            result = self._results[operation] = Traced(self, len(self.operations), value)
            self.operations.append(operation)
        return result

    def number(self, number: Any) -> Traced:
        """A traced number of this trace as it is, and any other as a constant."""
        if type(number) is Traced:
            if number.trace is self:
                return number
            number = number.pinned()
        if isinstance(number, float):
            return self.record(lib.BM_SIZE_CONSTANT, as_slot(number), 1, number)
        known = self._integers.get(number)
        if known is None:
            known = self._integers[number] = self.record(lib.BM_SIZE_CONSTANT, int(number), 0, int(number))
        return known

    def close(self) -> None:
        """Stop recording. From here on its numbers are plain constants."""
        self.is_open = False
        self._results.clear()
        self._integers.clear()


def as_slot(number: float) -> int:
    """An int as it is, and a float's bits."""
    bits: int = number if type(number) is int else struct.unpack("q", struct.pack("d", number))[0]
    return bits


def plain(number: Any) -> Any:
    """The value in the request being traced, with no guard. Only for a caller that keeps the formula some other way."""
    return number.value if type(number) is Traced else number


def is_traced(number: object) -> bool:
    return type(number) is Traced


def _pinned(number: Any) -> Any:
    return number.pinned() if type(number) is Traced else number


def _fits(value: Any) -> bool:
    """Whether C computes with this value as Python does."""
    return value in _INT64 if type(value) is int else math.isfinite(value)


def _operands(left: Any, right: Any, as_reals: bool = False) -> tuple[Traced, Traced] | None:
    """Both as numbers of one open trace and of one type, or None if C could not follow."""
    if type(left) is Traced and type(left.value) is int and left.trace.is_open and not as_reals:  # the common cases
        if type(right) is int and right in _INT64:
            return left, left.trace.number(right)
        if type(right) is Traced and type(right.value) is int and right.trace is left.trace:
            return left, right
    trace = left.trace if type(left) is Traced and left.trace.is_open else getattr(right, "trace", None)
    if trace is None or not trace.is_open:
        return None
    pair = []
    for number in (left, right):
        if type(number) is not Traced:
            if not isinstance(number, int | float | np.integer):
                return None
            number = float(number) if isinstance(number, float) else int(number)
            if not _fits(number):
                return None
        pair.append(trace.number(number))
    if as_reals or type(pair[0].value) is not type(pair[1].value):
        for index, number in enumerate(pair):
            if type(number.value) is int:
                if abs(number.value) > _EXACT_IN_DOUBLE:
                    return None
                pair[index] = trace.record(lib.BM_SIZE_TO_REAL, number.slot, 0, float(number.value))
    return pair[0], pair[1]


def _apply(function: Function, code: int | None, *operands: Traced) -> Any:
    """Record `function(*operands)`. If C would give anything else, an error included, pin the operands instead."""
    first, last = operands[0], operands[-1]
    if code is not None and first.trace.is_open:
        try:
            value = function(first.value, last.value) if len(operands) == 2 else function(first.value)
        except (ArithmeticError, ValueError):
            pass
        else:
            if _fits(value):
                return first.trace.record(code, first.slot, last.slot, value)
    return function(*map(_pinned, operands))


def _binary(function: Function, on_ints: int | None, on_reals: int | None, left: Any, right: Any) -> Any:
    pair = _operands(left, right, as_reals=on_ints is None)
    if pair is None:
        return function(_pinned(left), _pinned(right))
    return _apply(function, on_ints if type(pair[0].value) is int else on_reals, *pair)


def _is_operand(other: object) -> bool:
    return type(other) is Traced or isinstance(other, (Number, np.ndarray, np.generic))


def _arithmetic(
    function: Function, on_ints: int | None = None, on_reals: int | None = None, neutral: int | None = None
) -> tuple[Function, Function]:
    """An operator's method and its reflected twin. An int `neutral` on the right changes nothing."""
    commutes = function in (operator.add, operator.mul)

    def method(self: Traced, other: Any) -> Any:
        if type(other) is int and type(self.value) is int:  # by far the commonest case, and mostly seen before
            if other == neutral:
                return self
            if other == 0 and function is operator.mul:
                return 0
            known = self.results.get((function, other))
            if known is None:
                known = self.results[function, other] = _binary(function, on_ints, on_reals, self, other)
            return known
        if not _is_operand(other):
            return NotImplemented
        if commutes and type(other) is Traced and other.slot < self.slot:  # so that h * w and w * h are one slot
            return _binary(function, on_ints, on_reals, other, self)
        return _binary(function, on_ints, on_reals, self, other)

    def reflected(self: Traced, other: Any) -> Any:
        return _binary(function, on_ints, on_reals, other, self) if _is_operand(other) else NotImplemented

    return method, method if commutes else reflected


def _comparison(function: Function, if_true: int, if_false: int, swap: bool = False) -> Function:
    """A method that gives a plain bool, and records the guard that the answer stays the same."""

    def decide(self: Traced, other: Any) -> Any:
        if type(other) is int and type(self.value) is int and other not in _INT64:
            return function(self.value, other)
        if type(other) is float and not math.isfinite(other):  # a traced number is always finite
            return function(self.value, other)
        pair = _operands(self, other)
        if pair is None:
            return function(self.pinned(), _pinned(other))
        left, right = pair
        answer, trace = function(left.value, right.value), left.trace
        if type(left.value) is float:
            order = (left.value > right.value) - (left.value < right.value)
            left, right = trace.record(lib.BM_SIZE_REAL_COMPARE, left.slot, right.slot, order), trace.number(0)
        first, second = (right, left) if swap else (left, right)
        trace.record(if_true if answer else if_false, first.slot, second.slot, 0)
        return answer

    def method(self: Traced, other: Any) -> Any:
        if type(other) is int:
            known = self.results.get((function, other))
            if known is None:
                known = self.results[function, other] = decide(self, other)
            return known
        if other is self:
            return function(0, 0)
        return decide(self, other) if _is_operand(other) else NotImplemented

    return method


def _rounding(function: Function, code: int) -> Function:
    def method(self: Traced, *digits: Any) -> Any:
        if digits:
            return function(self.pinned(), *digits)
        return self if type(self.value) is int else _apply(function, code, self)

    return method


def _pinning(function: Function) -> Function:
    return lambda self, *arguments: function(self.pinned(), *arguments)


class Traced:
    """An int or a float with its formula.

    `isinstance(n, int)` is true of it, but it is no subclass: C code could read the value of one without a pin.
    """

    __slots__ = ("results", "slot", "trace", "value")
    __array_priority__ = 100  # so that NumPy's numbers leave their operators to ours

    def __init__(self, trace: Trace, slot: int, value: Any) -> None:
        self.trace, self.slot, self.value = trace, slot, value
        self.results: dict[tuple[Function, int], Any] = {}  # of operators with a plain int on the right

    def pinned(self) -> Any:
        """The plain number, after recording the guard that it stays the same."""
        if self.trace.is_open and self == self.value:
            frame = sys._getframe(1)
            while frame.f_code.co_filename == __file__ and frame.f_back:
                frame = frame.f_back
            self.trace.pinned_at.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
        return self.value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    __add__, __radd__ = _arithmetic(operator.add, lib.BM_SIZE_ADD, lib.BM_SIZE_REAL_ADD, neutral=0)
    __sub__, __rsub__ = _arithmetic(operator.sub, lib.BM_SIZE_SUBTRACT, lib.BM_SIZE_REAL_SUBTRACT, neutral=0)
    __mul__, __rmul__ = _arithmetic(operator.mul, lib.BM_SIZE_MULTIPLY, lib.BM_SIZE_REAL_MULTIPLY, neutral=1)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv, None, lib.BM_SIZE_REAL_DIVIDE)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, lib.BM_SIZE_FLOOR_DIVIDE, neutral=1)
    __mod__, __rmod__ = _arithmetic(operator.mod, lib.BM_SIZE_MODULO)

    __eq__ = _comparison(operator.eq, lib.BM_GUARD_EQUAL, lib.BM_GUARD_UNEQUAL)
    __ne__ = _comparison(operator.ne, lib.BM_GUARD_UNEQUAL, lib.BM_GUARD_EQUAL)
    __lt__ = _comparison(operator.lt, lib.BM_GUARD_LESS, lib.BM_GUARD_NOT_LESS)
    __ge__ = _comparison(operator.ge, lib.BM_GUARD_NOT_LESS, lib.BM_GUARD_LESS)
    __gt__ = _comparison(operator.gt, lib.BM_GUARD_LESS, lib.BM_GUARD_NOT_LESS, swap=True)
    __le__ = _comparison(operator.le, lib.BM_GUARD_NOT_LESS, lib.BM_GUARD_LESS, swap=True)

    __floor__ = _rounding(math.floor, lib.BM_SIZE_FLOOR)
    __ceil__ = _rounding(math.ceil, lib.BM_SIZE_CEIL)
    __trunc__ = _rounding(math.trunc, lib.BM_SIZE_TRUNCATE)
    __round__ = _rounding(round, lib.BM_SIZE_ROUND)

    __index__, __int__, __float__ = _pinning(operator.index), _pinning(int), _pinning(float)
    __hash__, __repr__, __format__ = _pinning(hash), _pinning(repr), _pinning(format)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.pinned(), dtype)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return -self if self < 0 else self + 0

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self


# C has no operation for these, so they pin.
for _name in {*dir(int), *dir(float)}:
    if not _name.startswith("_"):
        setattr(Traced, _name, property(_pinning(operator.attrgetter(_name))))
for _name in ("pow", "lshift", "rshift", "and", "or", "xor"):
    _function = getattr(operator, f"__{_name}__")
    setattr(Traced, f"__{_name}__", lambda self, other, f=_function: f(self.pinned(), _pinned(other)))
    setattr(Traced, f"__r{_name}__", lambda self, other, f=_function: f(other, self.pinned()))


def _extreme(function: Function, code: int, left: Any, right: Any) -> Any:
    if type(left) is not Traced and type(right) is not Traced:
        return function(left, right)
    both_ints = type(plain(left)) is int and type(plain(right)) is int
    if both_ints and left is not right and (pair := _operands(left, right)):
        return _apply(function, code, *pair)
    return function(left, right)


def smaller(left: Numeric, right: Numeric) -> Numeric:
    """`min`, which for ints needs no guard: one trace serves whichever is smaller."""
    return cast(Numeric, _extreme(min, lib.BM_SIZE_MIN, left, right))


def larger(left: Numeric, right: Numeric) -> Numeric:
    """`max`, which for ints needs no guard."""
    return cast(Numeric, _extreme(max, lib.BM_SIZE_MAX, left, right))


def _of_real(function: Function, code: int, number: Any) -> float:
    number = number * 1.0
    return cast(float, _apply(function, code, number) if type(number) is Traced else function(number))


def square_root(number: float) -> float:
    return _of_real(math.sqrt, lib.BM_SIZE_SQUARE_ROOT, number)


@np.errstate(over="ignore")
def to_float32(number: float) -> float:
    """The nearest float32, as a Python float."""
    return _of_real(lambda real: float(np.float32(real)), lib.BM_SIZE_TO_FLOAT32, number)


@np.errstate(over="ignore")
def to_float16(number: float) -> float:
    """The nearest float16, as a Python float."""
    return _of_real(lambda real: float(np.float16(real)), lib.BM_SIZE_TO_FLOAT16, number)
