"""Plans that combine the elements of an axis, and have no packed weights."""

import math
from typing import Any, Literal

import numpy as np

from bytemill._native import ffi, lib
from bytemill.binding import machine
from bytemill.binding.plan import NATIVE_DTYPES, Plan
from bytemill.tensors import Shape

Reduction = Literal["sum", "mean", "product", "max", "min"]


def plan_norm(kind: str, shape: Shape, epsilon: float, vectors: int) -> Plan:
    """Normalize along the last axis. With one vector of inputs there is a gain, and with two a bias as well."""
    code = getattr(lib, f"BM_NORM_{kind.upper()}")
    options = {"kind": code, "rows": math.prod(shape[:-1]), "width": shape[-1], "epsilon": epsilon}
    options |= {"has_gain": vectors > 0, "has_bias": vectors > 1}
    return Plan(lib.bm_norm_plan, options, machine.native_isa(), output_shape=shape, output_dtype=np.dtype(np.float32))


def _axis(shape: Shape, dtype: np.dtype[Any], first: int, last: int) -> dict[str, int]:
    """The `bm_axis` that runs over the axes from `first` to `last`."""
    outer, length, inner = map(math.prod, (shape[:first], shape[first : last + 1], shape[last + 1 :]))
    return {"dtype": NATIVE_DTYPES[dtype], "outer": outer, "length": length, "inner": inner}


def native_reduction(kind: Reduction) -> int:
    code: int = getattr(lib, f"BM_REDUCE_{kind.upper()}")
    return code


def plan_reduce(
    kind: Reduction, shape: Shape, dtype: np.dtype[Any], first: int, last: int, native_map: dict[str, object] | None
) -> Plan:
    """Reduce the axes from `first` to `last` to size 1. With a map, it is the map's result that has `shape`."""
    arguments = machine.native_isa(), native_reduction(kind), _axis(shape, dtype, first, last)
    reduced = shape[:first] + (1,) * (last + 1 - first) + shape[last + 1 :]
    return Plan(lib.bm_reduce_plan, *arguments, native_map or ffi.NULL, output_shape=reduced, output_dtype=dtype)


def plan_scan(kind: Reduction, shape: Shape, dtype: np.dtype[Any], axis: int, reverse: bool, exclusive: bool) -> Plan:
    arguments = native_reduction(kind), _axis(shape, dtype, axis, axis), reverse, exclusive
    return Plan(lib.bm_scan_plan, *arguments, output_shape=shape, output_dtype=dtype)


def plan_top(shape: Shape, dtype: np.dtype[Any], axis: int, count: int, **choices: bool) -> Plan:
    """The places of the best `count` elements along an axis. `choices` are the flags of `bm_top_options`."""
    options = {"axis": _axis(shape, dtype, axis, axis), "count": count, **choices}
    places = (*shape[:axis], count, *shape[axis + 1 :])
    return Plan(lib.bm_top_plan, machine.native_isa(), options, output_shape=places, output_dtype=np.dtype(np.int64))
