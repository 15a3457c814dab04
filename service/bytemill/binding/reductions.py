"""Plans that combine the float32 elements of an axis, and have no packed weights."""

import math
from collections.abc import Callable

import numpy as np

from bytemill._native import lib
from bytemill.binding import machine
from bytemill.binding.plan import Plan
from bytemill.tensors import Shape


def _plan(create: Callable[..., int], sizes: Shape, output_shape: Shape) -> Plan:
    return Plan(create, machine.native_isa(), *sizes, output_shape=output_shape, output_dtype=np.dtype(np.float32))


def plan_softmax(shape: Shape) -> Plan:
    """Softmax over the last axis."""
    return _plan(lib.bm_softmax_plan, (math.prod(shape[:-1]), shape[-1]), shape)


def plan_extent(shape: Shape) -> Plan:
    """The lowest and the highest of zero and all elements, NaN left out."""
    return _plan(lib.bm_extent_plan, (math.prod(shape),), (2,))


def plan_matmul(a: Shape, b: Shape) -> Plan:
    """[..., M, K] by [..., K, N], with equal leading axes."""
    return _plan(lib.bm_matmul_plan, (math.prod(a[:-2]), *a[-2:], b[-1]), (*a[:-1], b[-1]))


def plan_norm(kind: str, shape: Shape, epsilon: float, vectors: int) -> Plan:
    """Normalize along the last axis. With one vector of inputs there is a gain, and with two a bias as well."""
    code = getattr(lib, f"BM_NORM_{kind.upper()}")
    options = {"kind": code, "rows": math.prod(shape[:-1]), "width": shape[-1], "epsilon": epsilon}
    options |= {"has_gain": vectors > 0, "has_bias": vectors > 1}
    return Plan(lib.bm_norm_plan, options, machine.native_isa(), output_shape=shape, output_dtype=np.dtype(np.float32))
