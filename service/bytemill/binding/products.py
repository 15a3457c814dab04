"""Packing and planning a product with weights: a convolution, which without spatial axes is a matrix product."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bytemill._native import ffi, lib
from bytemill.binding import machine
from bytemill.binding.allowance import new_packed
from bytemill.binding.names import code
from bytemill.binding.packed import Format, PackedWeights, ProductShape, Weights, floats, integers
from bytemill.binding.plan import NATIVE_DTYPES, Plan
from bytemill.binding.product_forms import Epilogue, Int8Rows, Joined
from bytemill.binding.window import Window
from bytemill.tensors import Array, Shape

_ADDENDS = {None: lib.BM_NO_ADDEND, "before_bias": lib.BM_ADDEND_THEN_BIAS, "after_bias": lib.BM_BIAS_THEN_ADDEND}


def pack_product(
    weights: Weights,
    bias: Array | None,
    shape: ProductShape,
    format: Format,
    epilogue: Epilogue,
    *,
    rows: Int8Rows | None = None,
    patch: int = 0,
    input_dtype: str = "float32",
) -> PackedWeights:
    """Any format but calibrated int8. `patch` is the side of a Winograd patch, or 0 for a direct product."""
    isa, values, (low, high) = machine.native_isa(), weights.values, epilogue.clamp
    if rows:
        fields: list[object] = [
            shape.channels,
            shape.outputs,
            rows.rotation,
            _activation(epilogue),
            bool(epilogue.addend),
        ]
        options = ffi.new("bm_dynamic_dense_options *", [*fields, rows.as_one_tensor])
        block = new_packed(lib.bm_dynamic_dense_packed_bytes(options, isa))
        arrays = ffi.from_buffer("int8_t[]", np.ascontiguousarray(values)), floats(weights.scale)
        lib.bm_dynamic_dense_pack(
            options, *arrays, integers(weights.zero_point), floats(bias), isa, ffi.from_buffer(block)
        )
    elif patch:
        fields = [shape.channels, shape.outputs, (1, *shape.window.kernel)[-2:], patch, bool(epilogue.addend)]
        options = ffi.new("bm_float_winograd_options *", [*fields, low, high])
        block = new_packed(lib.bm_float_winograd_packed_bytes(options, isa))
        lib.bm_float_winograd_pack(options, floats(values), floats(bias), isa, ffi.from_buffer(block))
    else:
        values = values if format == "float16" else weights.real()
        matrix = np.require(np.moveaxis(values, 1, -1).reshape(shape.outputs, -1), format, "A")
        types = NATIVE_DTYPES[matrix.dtype], NATIVE_DTYPES[np.dtype(input_dtype)]
        after = _ADDENDS[epilogue.addend], epilogue.addend_factor, low, high
        options = ffi.new("bm_float_conv_options *", [shape.native(), *types, *after, bias is not None])
        block = new_packed(lib.bm_float_conv_packed_bytes(options, isa))
        lib.bm_float_conv_pack(options, _native_matrix(matrix), floats(bias), isa, ffi.from_buffer(block))
    return PackedWeights(block, format, shape, patch)


def float_format(dtype: object, shape: ProductShape) -> Format:
    """How float weights of this type are held. The depthwise tile takes only float32, and its weights are few."""
    is_depthwise = bool(shape.window.kernel) and shape.channels == shape.groups
    return "float16" if dtype == "float16" and not is_depthwise else "float32"


def unpack_product(weights: PackedWeights) -> Array:
    """Float weights that were packed with no patch, as [outputs, *kernel, channels in a group]."""
    outputs, per_group, *kernel = weights.shape.weight_shape
    values = np.empty((outputs, *kernel, per_group), weights.format)
    lib.bm_float_conv_unpack(weights.pointer, _native_matrix(values.reshape(outputs, -1)))
    return values


@machine.standard_floats()  # a clamp may be denormal
def plan_product(
    weights: PackedWeights, window: Window, epilogue: Epilogue, shapes: Sequence[Shape], joined: Joined | None = None
) -> Plan:
    """For weights of any format. `shapes` starts with that of the input, or with those of its `joined` parts."""
    source, shape = shapes[0], window.output_shape(shapes[0], weights.shape.outputs)
    spatial = slice(1, 1 + len(window.kernel))
    batch = source[0] if window.kernel else math.prod(source[:-1])
    extents = window.extents(batch, source[spatial], shape[spatial])
    parts: dict[str, object] = {"range_count": 0}
    if joined:
        ranges = [[*bounds, part[-1]] for bounds, part in zip(joined.ranges, shapes, strict=False)]
        parts = {"range_count": len(ranges), "ranges": ranges}
        if joined.clamp:
            parts |= {"normalizes": True, "low": joined.clamp[0], "high": joined.clamp[1]}
    call: tuple[Any, ...] = lib.bm_fused_conv_plan, weights.pointer, extents, parts, _activation(epilogue)
    if weights.format == "int8_by_row":
        call = lib.bm_dynamic_dense_plan, weights.pointer, batch
    elif weights.format == "int8" and not joined:
        call = lib.bm_conv_plan, weights.pointer, extents
    return Plan(*call, output_shape=shape, output_dtype=epilogue.dtype)


def multiply(x: Array, matrix: Array, bias: Array | None) -> Array:
    """`x @ matrix.T + bias` for constants. NumPy's bits would depend on the CPU."""
    weights = pack_product(Weights(matrix), bias, ProductShape.of(matrix.shape, Window()), "float32", Epilogue())
    return plan_product(weights, Window(), Epilogue(), [x.shape]).run_once([x])


def _activation(epilogue: Epilogue) -> int:
    return code(epilogue.activation or "no_activation")


def _native_matrix(matrix: Array) -> Any:
    strides = (stride // matrix.itemsize for stride in matrix.strides)
    return ffi.new("bm_weight_matrix *", [ffi.cast("void *", matrix.ctypes.data), *strides])
