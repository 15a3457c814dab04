"""The scalar rules that the layers share, applied to whole arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bounds = tuple[float, float]


def fma(a: Array, b: Array, c: Array) -> Array:
    """Return a * b + c in float32, rounded once.

    The product of two float32 is exact in float64. Rounding the sum there first can only matter if it then lies
    halfway between two float32. Such a sum is moved a step towards the exact one, which settles the tie as it should.
    """
    product = a.astype(np.float64) * b.astype(np.float64)
    total = product + c
    may_be_halfway = (total.view(np.int64) & (2**28 - 1) == 0) & (total.astype(np.float32) != total)
    if may_be_halfway.any():
        product, addend, near = (np.broadcast_to(x, total.shape)[may_be_halfway] for x in (product, c, total))
        addend_part = near - product
        lost = (product - (near - addend_part)) + (addend - addend_part)
        total[may_be_halfway] = np.where(np.abs(lost) > 0, np.nextafter(near, np.copysign(np.inf, lost)), near)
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
