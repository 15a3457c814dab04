"""What only a network's convolutions have: Winograd's weights, and plans that take over the neighbouring steps."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bytemill._native import ffi, lib
from bytemill.binding import machine
from bytemill.binding.allowance import new_packed
from bytemill.binding.packed import PackedWeights, floats
from bytemill.binding.plan import Plan
from bytemill.tensors import Array, Shape


def pack_winograd(
    weights: Array, bias: Array | None, patch: int, has_residual: bool, clamp: tuple[float, float]
) -> PackedWeights:
    """`weights` is [outputs, channels, rows, columns]. With `patch`, its window must be a form of float_winograd.h."""
    outputs, channels, *kernel = weights.shape
    options = ffi.new("bm_float_winograd_options *", [channels, outputs, kernel, patch, has_residual, *clamp])
    isa = machine.native_isa()
    block = new_packed(lib.bm_float_winograd_packed_bytes(options, isa))
    lib.bm_float_winograd_pack(options, floats(weights), floats(bias), isa, ffi.from_buffer(block))
    return PackedWeights(block, lib.BM_PACKED_FLOAT_WINOGRAD, channels, outputs)


def plan_fused(
    packed: Array,
    extents: object,
    joined_input: Mapping[str, object],
    activation: str | None,
    shape: Shape,
    dtype: np.dtype[Any],
) -> Plan:
    """`extents` and `joined_input` are the fields of a `bm_extents` and a `bm_joined_input`."""
    code = getattr(lib, f"BM_{activation.upper()}") if activation else lib.BM_NO_ACTIVATION
    arguments = ffi.from_buffer(packed), extents, joined_input, code
    return Plan(lib.bm_fused_conv_plan, *arguments, output_shape=shape, output_dtype=dtype)
