"""Packing and planning float 3x3 convolution by Winograd's algorithm."""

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
    """`weights` is [outputs, channels, 3, 3]. `patch` is 2 or 4."""
    outputs, channels = weights.shape[:2]
    options = ffi.new("bm_float_winograd_options *", [channels, outputs, patch, has_residual, *clamp])
    isa = machine.native_isa()
    block = new_packed(lib.bm_float_winograd_packed_bytes(options, isa))
    lib.bm_float_winograd_pack(options, floats(weights), floats(bias), isa, ffi.from_buffer(block))
    return PackedWeights(block, lib.BM_PACKED_FLOAT_CONV, channels, outputs)


def plan_winograd(weights: PackedWeights, shape: Shape, pads: Shape, output_shape: Shape) -> Plan:
    """The shapes are channels-last. `pads` starts with the top and the left."""
    extents = {"batch": shape[0], "input": [1, *shape[1:3]], "output": [1, *output_shape[1:3]], "pad": [0, *pads[:2]]}
    return Plan(
        lib.bm_float_winograd_plan,
        weights.pointer,
        extents,
        output_shape=output_shape,
        output_dtype=np.dtype(np.float32),
        keep=weights,
    )
