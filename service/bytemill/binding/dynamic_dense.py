"""Packing and planning the int8 product that quantizes each row of its input by itself."""

import math

import numpy as np

from bytemill._native import ffi, lib
from bytemill.binding import machine
from bytemill.binding.plan import Plan, aligned_bytes, check
from bytemill.tensors import Array, Shape

MAX_DEPTH: int = lib.BM_MAX_DYNAMIC_DEPTH
ROTATIONS = (128, 64, 32, 16, 1)

# By the name of the elementwise function that each one computes.
ACTIVATIONS: dict[str | None, int] = {None: lib.BM_NO_ACTIVATION, "gelu": lib.BM_GELU, "gelu_tanh": lib.BM_GELU_TANH}


def pack_dynamic_dense(
    weights: Array, scales: Array, bias: Array | None, rotation: int, activation: str | None, has_residual: bool
) -> Array:
    """`weights` is int8 [outputs, depth]. `scales` and `bias` are float32 [outputs]."""
    outputs, depth = weights.shape
    options = ffi.new("bm_dynamic_dense_options *", [depth, outputs, rotation, ACTIVATIONS[activation], has_residual])
    isa = machine.native_isa()
    packed = aligned_bytes(lib.bm_dynamic_dense_packed_bytes(options, isa))
    lib.bm_dynamic_dense_pack(
        options,
        ffi.from_buffer("int8_t[]", np.ascontiguousarray(weights)),
        ffi.from_buffer("float[]", np.ascontiguousarray(scales)),
        ffi.NULL if bias is None else ffi.from_buffer("float[]", np.ascontiguousarray(bias)),
        isa,
        ffi.from_buffer(packed),
    )
    return packed


def check_dynamic_dense(packed: Array, depth: int, outputs: int) -> None:
    """Raise InvalidArgument unless these bytes are whole, of this shape, and fit for this CPU."""
    shape = ffi.new("bm_conv_shape *", {"groups": 1, "in_channels": depth, "out_channels": outputs})
    check(lib.bm_packed_check(ffi.from_buffer(packed), packed.nbytes, lib.BM_PACKED_DYNAMIC_DENSE, shape))


def packed_kernel_name(packed: Array) -> str:
    name: str = ffi.string(lib.bm_packed_kernel_name(ffi.from_buffer(packed))).decode()
    return name


def plan_dynamic_dense(packed: Array, output_shape: Shape) -> Plan:
    return Plan(
        lib.bm_dynamic_dense_plan,
        ffi.from_buffer(packed),
        math.prod(output_shape[:-1]),
        output_shape=output_shape,
        output_dtype=np.dtype(np.float32),
        keep=packed,
    )
