"""The table of elementwise functions. A row says all there is to know about one, apart from its C."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bytemill.binding.product_forms import ACTIVATIONS
from bytemill.graph.ir.nodes import DType
from bytemill.tensors import Array

# A map usually computes in 32-bit lanes, which these types do not fit.
WIDE_TYPES = tuple(map(np.dtype, ("int64", "uint64", "uint32", "float64")))


@dataclass(frozen=True)
class Definition:
    """One function. Its operands share a dtype, which the result has too unless it `compares`."""

    arity: int
    # Folds constants sooner than the kernel does, where NumPy's function gives the same bits on every CPU.
    evaluate: Callable[..., Any] | None = None
    # The entry of `FUNCTIONS` in sizes/functions.py that computes it on sizes which depend on the request.
    on_sizes: str | None = None
    # The `bm_map_code` for floats and for integers, in lower case and without its prefix, if there is one.
    float_code: str | None = None
    int_code: str | None = None
    takes_bool: bool = False
    takes_float64: bool = True
    compares: bool = False  # the result is bool
    selects: bool = False  # the first operand is a condition

    def code_for(self, dtype: DType) -> str | None:
        if dtype.kind == "f":
            return self.float_code if self.takes_float64 or dtype != np.float64 else None
        return self.int_code if self.takes_bool or dtype.kind != "b" else None


def _divide(a: Array, b: Array) -> Array:
    result: Array = a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b
    return result


_ELEMENTARY = ("exp", "expm1", "log", "log1p", "sigmoid", "erf")
_TRIGONOMETRIC = ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh")

FUNCTIONS: dict[str, Definition] = {
    "add": Definition(2, np.add, "sum", "add", "int_add"),
    "sub": Definition(2, np.subtract, "difference", "sub", "int_sub"),
    "mul": Definition(2, np.multiply, "product", "mul", "int_mul"),
    "div": Definition(2, _divide, "ratio", "div", "int_div"),
    "mod": Definition(2, np.mod, "remainder", "mod", "int_mod"),
    "fmod": Definition(2, np.fmod, "truncated_remainder", "fmod", "int_fmod"),
    "pow": Definition(2, float_code="pow", int_code="int_pow"),
    "at_least": Definition(2, None, "max", "at_least", "int_at_least"),
    "at_most": Definition(2, None, "min", "at_most", "int_at_most"),
    "leaky": Definition(2, float_code="leaky"),
    "nonzero_or": Definition(2, float_code="nonzero_or"),
    "abs": Definition(1, np.abs, "magnitude", "abs"),
    "sqrt": Definition(1, np.sqrt, "sqrt", "sqrt"),
    "half_power": Definition(1, None, "sqrt", "half_power"),
    "floor": Definition(1, np.floor, "floor", "floor"),
    "ceil": Definition(1, np.ceil, "ceil", "ceil"),
    "nearest": Definition(1, np.rint, "nearest", "nearest"),
    **{name: Definition(1, float_code=name) for name in _ELEMENTARY + _TRIGONOMETRIC},
    **{name: Definition(1, float_code=name, takes_float64=False) for name in ACTIVATIONS},
    "equal": Definition(2, np.equal, "equal", "equal", "int_equal", takes_bool=True, compares=True),
    "less": Definition(2, np.less, "less", "less", "int_less", compares=True),
    "less_equal": Definition(2, np.less_equal, "less_equal", "less_equal", "int_less_equal", compares=True),
    "is_nan": Definition(1, np.isnan, float_code="is_nan", compares=True),
    "and": Definition(2, np.bitwise_and, "and", int_code="and", takes_bool=True),
    "or": Definition(2, np.bitwise_or, "or", int_code="or", takes_bool=True),
    "xor": Definition(2, np.bitwise_xor, "xor", int_code="xor", takes_bool=True),
    "shift_left": Definition(2, int_code="int_shift_left"),
    "shift_right": Definition(2, int_code="int_shift_right"),
    # The code joins the two choices, of which the condition has cleared one.
    "where": Definition(3, np.where, "where", "or", "or", takes_bool=True, selects=True),
}
