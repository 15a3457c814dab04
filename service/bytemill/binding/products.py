"""Packing and planning a product with weights: a convolution, which without spatial axes is a matrix product."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bytemill._native import ffi, lib
from bytemill.binding import machine
from bytemill.binding.allowance import new_packed
from bytemill.binding.names import code
from bytemill.binding.packed import BlockWeights, Format, PackedWeights, ProductShape, Weights, floats
from bytemill.binding.plan import NATIVE_DTYPES, Plan, check, native_error
from bytemill.binding.product_forms import UNCLAMPED, Epilogue, Int8Rows, Joined
from bytemill.binding.window import Window
from bytemill.tensors import Array, Shape

_ADDENDS = {
    None: lib.BM_NO_ADDEND,
    "before_bias": lib.BM_ADDEND_THEN_BIAS,
    "after_bias": lib.BM_BIAS_THEN_ADDEND,
    "last": lib.BM_ADDEND_LAST,
}


def pack_product(
    weights: Weights,
    bias: Array | None,
    shape: ProductShape,
    format: Format,
    *,
    rows: Int8Rows | None = None,
    patch: int = 0,
    may_split_sums: bool = False,
    input_dtype: str = "float32",
) -> PackedWeights:
    """Any format but calibrated int8. The library chooses the kernel; `bm_product_options` explains the keywords."""
    arithmetic = {"format": code(f"weights_{format.removesuffix('_by_row')}"), "may_split_sums": may_split_sums}
    if rows:
        arithmetic |= vars(rows)
    elif isinstance(weights, BlockWeights):
        arithmetic |= {"bits": weights.bits, "block": weights.block}
    elif format != "float16":
        weights = Weights(weights.real())
    fields = [shape.native[0], arithmetic, NATIVE_DTYPES[np.dtype(input_dtype)], patch]
    options, isa = ffi.new("bm_product_options *", fields), machine.native_isa()
    if not (size := lib.bm_product_packed_bytes(options, isa)):
        raise native_error(lib.BM_INVALID)
    block, matrix = new_packed(size), weights.channels_last().reshape(shape.outputs, -1)
    if not (matrix.flags.aligned and (weights.scale is None or matrix.flags.c_contiguous)):
        matrix = matrix.copy()  # only float weights may have any strides
    factors = floats(weights.scale), floats(weights.zero_point)
    check(lib.bm_product_pack(options, _native_weights(matrix, *factors), floats(bias), isa, ffi.from_buffer(block)))
    return PackedWeights(block, format, shape)


def float_format(dtype: object, shape: ProductShape) -> Format:
    """How float weights of this type are held. The depthwise tile takes only float32, and its weights are few."""
    is_depthwise = bool(shape.window.kernel) and shape.channels == shape.groups
    return "float16" if dtype == "float16" and not is_depthwise else "float32"


def unpack_product(weights: PackedWeights) -> Array:
    """Float weights that were packed with no patch, as [outputs, *kernel, channels in a group]."""
    outputs, per_group, *kernel = weights.shape.weight_shape
    values = np.empty((outputs, *kernel, per_group), weights.format)
    check(lib.bm_product_unpack(weights.pointer, _native_weights(values.reshape(outputs, -1))))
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
    after = _native_epilogue(Epilogue() if weights.format == "int8" else epilogue)  # int8 has packed its own
    step = {"packed": weights.pointer, "extents": extents, "input": parts, "epilogue": after}
    return Plan("product", step, shape, epilogue.dtype)


def multiply(x: Array, matrix: Array, bias: Array | None) -> Array:
    """`x @ matrix.T + bias` for constants. NumPy's bits would depend on the CPU."""
    weights = pack_product(Weights(matrix), bias, ProductShape.of(matrix.shape, Window()), "float32")
    return plan_product(weights, Window(), Epilogue(), [x.shape]).run_once([x])


def _native_epilogue(epilogue: Epilogue) -> dict[str, object]:
    return {
        "addend": _ADDENDS[epilogue.addend],
        "addend_factor": epilogue.addend_factor,
        "clamps": epilogue.clamp != UNCLAMPED,
        "low": epilogue.clamp[0],
        "high": epilogue.clamp[1],
        "activation": code(epilogue.activation or "no_activation"),
    }


def _native_weights(matrix: Array, *factors: object) -> Any:
    """A `bm_weights`, which is valid for as long as the arguments live."""
    strides = (stride // matrix.itemsize for stride in matrix.strides)
    return ffi.new("bm_weights *", [ffi.cast("void *", matrix.ctypes.data), *strides, *factors])
