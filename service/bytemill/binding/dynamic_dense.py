"""Packing and planning the int8 product that quantizes each row of its input by itself."""

import math

import numpy as np

from bytemill._native import ffi, lib
from bytemill.binding import machine
from bytemill.binding.allowance import new_packed
from bytemill.binding.packed import PackedWeights, floats
from bytemill.binding.plan import Plan
from bytemill.tensors import Array, Shape

MAX_DEPTH: int = lib.BM_MAX_DYNAMIC_DEPTH
ROTATIONS = (128, 64, 32, 16, 1)

# By the name of the elementwise function that each one computes.
ACTIVATIONS: dict[str | None, int] = {None: lib.BM_NO_ACTIVATION, "gelu": lib.BM_GELU, "gelu_tanh": lib.BM_GELU_TANH}


def pack_dynamic_dense(
    weights: Array,
    scales: Array,
    zero_points: Array | None,
    bias: Array | None,
    rotation: int,
    activation: str | None,
    has_residual: bool,
    as_one_tensor: bool,
) -> PackedWeights:
    """`weights` is int8 [outputs, depth]. `scales` and `bias` are float32 [outputs], and `zero_points` int32."""
    outputs, depth = weights.shape
    fields = [depth, outputs, rotation, ACTIVATIONS[activation], has_residual, as_one_tensor]
    options = ffi.new("bm_dynamic_dense_options *", fields)
    isa, values = machine.native_isa(), ffi.from_buffer("int8_t[]", np.ascontiguousarray(weights))
    block = new_packed(lib.bm_dynamic_dense_packed_bytes(options, isa))
    zeros = ffi.NULL if zero_points is None else ffi.from_buffer("int32_t[]", zero_points)
    lib.bm_dynamic_dense_pack(options, values, floats(scales), zeros, floats(bias), isa, ffi.from_buffer(block))
    return PackedWeights(block, lib.BM_PACKED_DYNAMIC_DENSE, depth, outputs)


def plan_dynamic_dense(weights: PackedWeights, output_shape: Shape) -> Plan:
    return Plan(
        lib.bm_dynamic_dense_plan,
        weights.pointer,
        math.prod(output_shape[:-1]),
        output_shape=output_shape,
        output_dtype=np.dtype(np.float32),
        keep=weights,
    )
