"""Packing the int8 product whose input has a calibrated range. Its scales and its epilogue go in with the weights."""

import numpy as np

from bytemill._native import ffi, lib
from bytemill.binding import machine
from bytemill.binding.allowance import new_packed
from bytemill.binding.packed import PackedWeights, ProductShape, Weights, floats, integers
from bytemill.binding.plan import NATIVE_DTYPES, check
from bytemill.binding.product_forms import REAL, UNCLAMPED, Epilogue, Quantization
from bytemill.errors import InvalidArgument
from bytemill.tensors import Array


@np.errstate(all="ignore")
def pack_calibrated(
    weights: Weights,
    bias: Array | None,
    shape: ProductShape,
    source: Quantization,
    epilogue: Epilogue,
    round_down: bool = False,
) -> PackedWeights:
    """A bias of integers counts in the units of the sums, and the epilogue's clamps in steps of the output."""
    assert weights.scale is not None
    output, residual = epilogue.output or REAL, epilogue.residual or REAL
    multiplier = scale_ratio("input_scale * weight_scale", np.float32(source.scale) * weights.scale, output.scale)
    float_bias = None
    if bias is not None and bias.dtype == np.float32:
        float_bias, bias = bias / np.float32(output.scale), None

    options = ffi.new("bm_conv_options *", [shape.native[0], len(shape.window.kernel)])
    options.weight_type = NATIVE_DTYPES[weights.values.dtype]
    for role, quantization in (("input", source), ("output", output), ("residual", residual)):
        setattr(options, f"{role}_type", NATIVE_DTYPES[quantization.dtype])
        setattr(options, f"{role}_zero", quantization.zero_point)
    options.has_residual, options.round_down = bool(epilogue.addend), round_down
    options.residual_factor = scale_ratio("residual_scale", residual.scale, output.scale)[0]
    options.low, options.high = epilogue.clamp
    options.low_before_sum, options.high_before_sum = epilogue.clamp_before_sum
    only_sums = float_bias is None and not epilogue.addend and epilogue.clamp == UNCLAMPED
    options.integers_only = only_sums and output.dtype == np.int32 and bool((multiplier == 1).all())

    fields = [
        ffi.from_buffer(np.ascontiguousarray(weights.channels_last())),
        integers(_for_each_output(weights.zero_point, shape)),
        integers(bias),
        floats(_for_each_output(multiplier, shape)),
        floats(float_bias),
    ]
    tensors, draft = ffi.new("bm_conv_tensors *", fields), ffi.new("bm_conv_draft *")
    check(lib.bm_conv_lay_out(options, tensors, machine.native_isa(), draft))
    block = new_packed(draft.packed_bytes)
    check(lib.bm_conv_pack(draft, tensors, ffi.from_buffer(block)))
    return PackedWeights(block, "int8", shape)


def unpack_calibrated(weights: PackedWeights, zero_point: Array) -> Array:
    """The weights as [outputs, *kernel, channels in a group], in the type of their zero points."""
    outputs, per_group, *kernel = weights.shape.weight_shape
    values = np.empty((outputs, *kernel, per_group), zero_point.dtype)
    zero_points = integers(_for_each_output(zero_point, weights.shape))
    check(lib.bm_conv_unpack(weights.pointer, zero_points, ffi.from_buffer(values)))
    return values


@np.errstate(all="ignore")
def scale_ratio(name: str, scales: Array | float, output_scale: float) -> Array:
    """Float32 scales in units of the output's, which must be finite."""
    ratios: Array = np.array(scales, np.float32, ndmin=1) / np.float32(output_scale)
    if not (is_finite := np.isfinite(ratios)).all():
        index = f"[{is_finite.argmin()}]" if ratios.size > 1 else ""
        found = ratios[is_finite.argmin()]
        raise InvalidArgument(f"({name} / output_scale){index} is {found}; it must be finite in float32")
    return ratios


def _for_each_output(values: Array | None, shape: ProductShape) -> Array | None:
    return values if values is None or len(values) == shape.outputs else values.repeat(shape.outputs)
