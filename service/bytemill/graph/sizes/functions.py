"""The functions that a size's formula may apply, as they act on numbers, plain or traced."""

import math
from collections.abc import Callable
from typing import Any

from bytemill.binding.sizes import larger, smaller, square_root, to_float16, to_float32
from bytemill.errors import InvalidArgument


def _broadcast_numbers(left: int, right: int) -> int:
    if left != right and 1 not in (left, right):
        raise InvalidArgument(f"axes of {left} and {right} do not broadcast")
    return right if left == 1 else left


def slice_positions(size: int, start: int, stop: int, step: int) -> tuple[int, int]:
    """The first position and the length of `range(size)[start:stop:step]`, by arithmetic that can be traced."""
    low, high, direction = (0, size, 1) if step > 0 else (-1, size - 1, -1)
    first, end = (larger(bound + size, low) if bound < 0 else smaller(bound, high) for bound in (start, stop))
    return first, larger((end - first - direction) // step + 1, 0)


def _ratio(dividend: float, divisor: float) -> float:
    return dividend / divisor if divisor else dividend * math.copysign(math.inf, divisor)


def _rounded(rounding: Callable[[float], float], function: Callable[..., float]) -> Callable[..., float]:
    """A double has over twice the digits of a float32, so rounding its result gives just what float32 would."""
    return lambda *arguments: rounding(function(*arguments))


_ROUNDINGS: dict[str, Callable[[float], float]] = {
    "float16": to_float16,
    "float32": to_float32,
    "float64": lambda a: a * 1.0,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "value": lambda a: a,  # marks a number from a tensor, which unlike a size may be negative
    "sum": lambda a, b: a + b,
    "difference": lambda a, b: a - b,
    "product": lambda a, b: a * b,
    "ratio": _ratio,
    "quotient": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "floor_quotient": lambda a, b: a // b,
    "remainder": lambda a, b: a % b,
    "max": lambda a, b: larger(a, b) if b == b else b,
    "min": lambda a, b: smaller(a, b) if b == b else b,  # NaN wins, on either side
    "floor": lambda a: math.floor(a) if -math.inf < a < math.inf else a,
    "ceil": lambda a: math.ceil(a) if -math.inf < a < math.inf else a,
    "truncate": math.trunc,
    "sqrt": lambda a: square_root(a) if a >= 0 else math.nan,
    "truncated_remainder": lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1),
    "magnitude": abs,
    "nearest": lambda a: round(a) if -math.inf < a < math.inf else a,
    "equal": lambda a, b: a == b,
    "less": lambda a, b: a < b,
    "less_equal": lambda a, b: a <= b,
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "where": lambda condition, a, b: a if condition else b,
    "broadcast": _broadcast_numbers,
    "slice_length": lambda *arguments: slice_positions(*arguments)[1],
}
# "float32" converts a number to that type, and "float32_sum" adds two in it. The other functions never round.
FUNCTIONS |= _ROUNDINGS | {
    f"{dtype}_{name}": _rounded(rounding, FUNCTIONS[name])
    for dtype, rounding in _ROUNDINGS.items()
    for name in ("sum", "difference", "product", "ratio", "remainder", "sqrt")
}
