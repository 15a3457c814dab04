"""What GemmF16 and FloatConv share: both are float convolutions to the native side."""

from typing import Any

import numpy as np

from bytemill._native import ffi, lib
from bytemill.binding import machine
from bytemill.binding.allowance import new_packed
from bytemill.binding.plan import NATIVE_DTYPES, Plan
from bytemill.layers.layer import PackedLayer
from bytemill.tensors import Array, Shape


class FloatWeights(PackedLayer):
    """A layer whose weights are a float16 or float32 matrix, [output channel, depth] with any strides."""

    array_names = ("weight", "bias")
    _packed_kind = lib.BM_PACKED_FLOAT_CONV

    def _pack(self, matrix: Array, **fields: object) -> None:
        """`fields` are those of `bm_float_conv_options` that the arrays do not tell."""
        bias, isa = self.arguments["bias"], machine.native_isa()
        options = ffi.new("bm_float_conv_options *", {"shape": self._shape.native(), **fields})
        options.weight_type, options.input_type = NATIVE_DTYPES[matrix.dtype], NATIVE_DTYPES[self.inputs[0].dtype]
        options.has_bias = bias is not None
        packed = new_packed(lib.bm_float_conv_packed_bytes(options, isa))
        biases = ffi.NULL if bias is None else ffi.from_buffer("float[]", bias)
        matrix = np.require(matrix, requirements="A")
        lib.bm_float_conv_pack(options, _native(matrix), biases, isa, ffi.from_buffer(packed))
        self._use(packed)

    def _plan(self, *shapes: Shape) -> Plan:
        return self._convolve(lib.bm_float_conv_plan, *shapes)

    def _unpack_into(self, matrix: Array) -> None:
        lib.bm_float_conv_unpack(self._weights, _native(matrix))


def _native(matrix: Array) -> Any:
    strides = (stride // matrix.itemsize for stride in matrix.strides)
    return ffi.new("bm_weight_matrix *", [ffi.cast("void *", matrix.ctypes.data), *strides])
