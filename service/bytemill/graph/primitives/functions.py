"""The table of elementwise functions. A row says all there is to know about one, apart from its C."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bytemill.graph.nodes import FLOAT32, DType
from bytemill.tensors import Array

# A map computes in 32-bit lanes, which these types do not fit.
WIDE_TYPES = tuple(map(np.dtype, ("int64", "uint64", "uint32", "float64")))


def fits_int32(dtype: DType) -> bool:
    return dtype.kind in "iu" and np.can_cast(dtype, np.int32)


@dataclass(frozen=True)
class Definition:
    """One function. Its operands share a dtype, which the result has too unless it `compares`."""

    arity: int
    # Folds constants. None unless NumPy gives the same bits as our kernel on every CPU.
    evaluate: Callable[..., Any] | None = None
    # The entry of `dims.FUNCTIONS` that computes it on sizes which depend on the request.
    on_sizes: str | None = None
    # The `bm_map_code` for float32 and for integers that fit int32, and the `bm_wide_code` for `WIDE_TYPES`,
    # in lower case and without their prefix. None where there is no kernel.
    float_code: str | None = None
    int_code: str | None = None
    wide_code: str | None = None
    compares: bool = False  # the result is bool
    selects: bool = False  # the first operand is a condition, of any dtype

    def code_for(self, dtype: DType) -> str | None:
        if dtype in WIDE_TYPES:
            return self.wide_code
        return self.float_code if dtype == FLOAT32 else self.int_code if fits_int32(dtype) else None


def _divide(a: Array, b: Array) -> Array:
    result: Array = a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b
    return result


def _at_least(x: Array, low: Array) -> Array:
    """NaN if either is. Unlike np.maximum, it settles a tie of 0 and -0 the same way on every CPU: for x."""
    return np.where((x < low) | (low != low), low, x)


def _at_most(x: Array, high: Array) -> Array:
    return np.where((x > high) | (high != high), high, x)


FUNCTIONS: dict[str, Definition] = {
    "add": Definition(2, np.add, "sum", "add", "int_add", "add"),
    "sub": Definition(2, np.subtract, "difference", "sub", "int_sub", "sub"),
    "mul": Definition(2, np.multiply, "product", "mul", "int_mul", "mul"),
    "div": Definition(2, _divide, "ratio", "div", "int_div", "div"),
    "mod": Definition(2, np.mod, "remainder"),
    "at_least": Definition(2, _at_least, "max", "at_least", "int_at_least"),
    "at_most": Definition(2, _at_most, "min", "at_most", "int_at_most"),
    "leaky": Definition(2, lambda x, slope: np.where(x < 0, x * slope, x), float_code="leaky"),
    "nonzero_or": Definition(2, lambda x, other: np.where(x == 0, other, x), float_code="nonzero_or"),
    "sqrt": Definition(1, np.sqrt, "sqrt", "sqrt"),
    "floor": Definition(1, np.floor, "floor"),
    "ceil": Definition(1, np.ceil, "ceil"),
    "exp": Definition(1, float_code="exp"),
    "sigmoid": Definition(1, float_code="sigmoid"),
    "tanh": Definition(1, float_code="tanh"),
    "gelu": Definition(1, float_code="gelu"),
    "gelu_tanh": Definition(1, float_code="gelu_tanh"),
    "equal": Definition(2, np.equal, "equal", compares=True),
    "where": Definition(3, np.where, "where", selects=True),
}
