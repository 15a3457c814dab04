"""The scalar rules that the layers share, applied to whole arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bounds = tuple[float, float]


def fma(a: Array, b: Array, c: Array) -> Array:
    """Return a * b + c in float32, rounded once.

    The product of two float32 is exact in float64. Their sum is rounded to odd there, which keeps
    enough of the lost bits for the final rounding to be the right one.
    """
    product, addend = a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)
    total = product + addend
    addend_part = total - product
    lost = (product - (total - addend_part)) + (addend - addend_part)
    moves = (np.abs(lost) > 0) & (total.view(np.int64) & 1 == 0)
    total[moves] = np.nextafter(total[moves], np.copysign(np.inf, lost[moves]))
    return np.asarray(total, np.float32)


def clamp(v: Array, bounds: Bounds | None) -> Array:
    """Limit by comparisons alone, so that NaN and the sign of a zero pass through."""
    if bounds is None:
        return v
    low, high = np.float32(bounds[0]), np.float32(bounds[1])
    return np.where(v < low, low, np.where(v > high, high, v))


def relu(v: Array) -> Array:
    return clamp(v, (0, np.inf))


def maximum(a: Array, b: Array) -> Array:
    """The larger value: NaN if either is, and +0 for a zero."""
    return np.asarray(np.maximum(a, b) + a.dtype.type(0))


def saturate(whole: Array, dtype: Any) -> Array:
    limits = np.iinfo(dtype)
    return np.asarray(np.clip(whole, limits.min, limits.max), dtype)


def quantize(v: Array, zero_point: int, dtype: Any, rounding: str = "nearest") -> Array:
    """Round, add the zero point and saturate. NaN gives the zero point."""
    whole = (np.rint(v) if rounding == "nearest" else np.floor(v)).astype(np.float64)
    return saturate(np.where(np.isnan(whole), 0, whole) + int(zero_point), dtype)
