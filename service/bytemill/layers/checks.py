"""Turns constructor arguments into plain values, or refuses them by name.

Python's own numbers are checked without NumPy, which would take longer than packing a small layer.
"""

import math
import reprlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bytemill._native import ffi
from bytemill.binding.product_forms import Quantization
from bytemill.binding.window import MAX_COUNT
from bytemill.errors import InvalidArgument
from bytemill.tensors import Array

Arguments = Mapping[str, Any]

BYTE_NAMES = ("uint8", "int8")
_SCALE = "positive and finite in float32"
_RANGES = {"uint8": (0, 255), "int8": (-128, 127), "int32": (-(2**31), 2**31 - 1), "float32": (0, 0)}


def describe(value: object) -> str:
    """A short form of any value, for a message."""
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return reprlib.repr(value.item() if isinstance(value, np.generic) else value)


def refusal(name: str, value: object, wanted: str) -> InvalidArgument:
    return InvalidArgument(f"{name} is {describe(value)}; it must be {wanted}")


def either(options: Collection[object]) -> str:
    *others, last = map(str, options)
    return f"{', '.join(others)} or {last}" if others else last


def choice(name: str, value: object, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise refusal(name, value, either(options))
    return str(value)


def dtype_name(name: str, value: object, options: Collection[str]) -> str:
    """One of `options`, given by name or as a NumPy type."""
    if isinstance(value, type | np.dtype):
        with suppress(TypeError):  # an abstract type, such as np.floating
            value = np.dtype(value).name
    return choice(name, value, options)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, int | np.bool | np.integer) or value not in (0, 1):
        raise refusal(name, value, "true or false")
    return bool(value)


def tensor(name: str, value: object, dtypes: Collection[str]) -> Array:
    if not isinstance(value, np.ndarray) or value.dtype not in map(np.dtype, dtypes):
        raise refusal(name, value, f"an array of {either(dtypes)}")
    return np.asarray(value)


def bias(value: object, dtypes: Collection[str], channels: int) -> Array | None:
    """A copy of the bias, if there is one."""
    if value is None:
        return None
    checked = tensor("bias", value, dtypes)
    if checked.shape != (channels,):
        raise refusal("bias", value, f"of shape [{channels}], one value for each output channel")
    return checked.copy()


def _numbers(name: str, value: object, counts: Collection[int]) -> Array:
    with suppress(ValueError):  # a ragged list
        array = np.array(value, copy=None, ndmin=1)
        if array.dtype.kind in "iuf" and array.ndim == 1 and array.size in counts:
            return array
    counts = sorted(set(counts))
    wanted = "a number" if counts == [1] else f"{either(counts)} numbers"
    raise refusal(name, value, f"{wanted} of at most 64 bits" if type(value) is int else wanted)


def _require(name: str, given: Array, good: Array, wanted: str) -> None:
    if not good.all():
        index = int(good.argmin())
        raise refusal(name if given.size == 1 else f"{name}[{index}]", given[index], wanted)


def integers(name: str, value: object, counts: Collection[int], low: int, high: int = MAX_COUNT) -> list[int]:
    """As many as one of `counts` says."""
    plain: list[Any] = value if type(value) is list else [value]
    if len(plain) in counts and all(type(item) is int and low <= item <= high for item in plain):
        return list(plain)
    given = _numbers(name, value, counts)
    wide = given.astype(np.float64)
    _require(name, given, (wide >= low) & (wide <= high) & (wide == np.floor(wide)), f"an integer from {low} to {high}")
    numbers: list[int] = given.astype(np.int64).tolist()
    return numbers


def zero_points(name: str, value: object, dtype: str, channels: int = 1) -> list[int]:
    if dtype == "float32":
        given = _numbers(name, value, [1])
        _require(name, given, given == 0, "0 for a float32 tensor")
    return integers(name, value, [1, channels], *_RANGES[dtype])


def zero_point(name: str, value: object, dtype: str) -> int:
    return zero_points(name, value, dtype)[0]


@np.errstate(all="ignore")
def floats(name: str, value: object, counts: Collection[int] = (1,)) -> Array:
    """Float32 values of any kind."""
    return _numbers(name, value, counts).astype(np.float32)


def _rounded(name: str, value: object) -> float:
    return float(ffi.cast("float", value) if type(value) is float else floats(name, value)[0])


def finite(name: str, value: object) -> float:
    if not math.isfinite(rounded := _rounded(name, value)):
        raise refusal(name, value, "finite in float32")
    return rounded


def scales(name: str, value: object, channels: int) -> Array:
    rounded = floats(name, value, [1, channels])
    if not 0 < rounded.min() <= rounded.max() < math.inf:
        _require(name, np.ravel(np.asarray(value)), np.isfinite(rounded) & (rounded > 0), _SCALE)
    return rounded


def scale(name: str, value: object) -> float:
    if not 0 < (rounded := _rounded(name, value)) < math.inf:
        raise refusal(name, np.ravel(np.asarray(value))[0], _SCALE)
    return rounded


def quantization(role: str, dtype: object, real_scale: object, zero: object, dtypes: Collection[str]) -> dict[str, Any]:
    """The dtype, scale and zero point of the input or the output."""
    name = dtype_name(f"{role}_dtype", dtype, dtypes)
    return {
        f"{role}_dtype": name,
        f"{role}_scale": scale(f"{role}_scale", real_scale),
        f"{role}_zero_point": zero_point(f"{role}_zero_point", zero, name),
    }


def quantization_in(arguments: Arguments, role: str, dtype: DTypeLike | None = None) -> Quantization:
    """That of the input, the output or the residual, from arguments that have been checked."""
    dtype = np.dtype(dtype or arguments[f"{role}_dtype"])
    return Quantization(dtype, arguments[f"{role}_scale"], arguments[f"{role}_zero_point"])


def bounds(name: str, value: object) -> list[float] | None:
    if value is None:
        return None
    low, high = floats(name, value, [2]).tolist()
    if not low <= high or low == math.inf or high == -math.inf:
        raise refusal(name, value, "a lower bound and an upper bound, in that order")
    return [low, high]
