"""Float convolution, for the layers of a network that are not quantized."""

import math
from collections.abc import Sequence

import numpy as np

from bytemill._native import lib
from bytemill.binding import machine
from bytemill.layers import checks
from bytemill.layers.conv_shape import ConvShape, conv_arguments
from bytemill.layers.float_weights import FloatWeights
from bytemill.layers.window import PerAxis
from bytemill.tensors import Array, TensorSpec


class FloatConv(FloatWeights):
    """A float32 convolution over 0 to 3 spatial axes. `weight` is [K, C/G, *kernel], in float32 or float16."""

    op = "float_conv"
    call_names = ("x", "residual")

    @machine.standard_floats()
    def __init__(
        self,
        weight: Array,
        bias: Array | None = None,
        *,
        strides: PerAxis = 1,
        pads: PerAxis = 0,
        dilations: PerAxis = 1,
        groups: int = 1,
        add_residual: bool = False,
        clamp: Sequence[float] | None = None,
    ) -> None:
        weight = checks.tensor("weight", weight, ("float32", "float16"))
        arguments = conv_arguments(weight, "oihw", groups, strides, pads, dilations) | {
            "bias": checks.bias(bias, ["float32"], len(weight)),
            "add_residual": checks.flag("add_residual", add_residual),
            "clamp": checks.bounds("clamp", clamp),
        }
        self._adopt(arguments)
        low, high = self.arguments["clamp"] or (-math.inf, math.inf)
        self._pack(
            self._shape.to_ohwi(weight).reshape(len(weight), -1).astype(self._packed_dtype, copy=False),
            addend=lib.BM_BIAS_THEN_ADDEND if add_residual else lib.BM_NO_ADDEND,
            addend_factor=1.0,
            low=low,
            high=high,
        )

    def __call__(self, x: Array, residual: Array | None = None, *, out: Array | None = None) -> Array:
        return self._run(x, residual, out)

    def unpack(self) -> Array:
        weight = np.empty(self._shape.ohwi, self._packed_dtype)
        self._unpack_into(weight.reshape(len(weight), -1))
        return self._shape.from_ohwi(weight).astype(self.arguments["weight_dtype"], copy=False)

    def _describe(self) -> None:
        self._shape = shape = ConvShape.of(self.arguments)
        # The depthwise tile takes only float32, and its weights are few.
        self._packed_dtype = "float32" if shape.ohwi[-1] == 1 else self.arguments["weight_dtype"]
        self.output = TensorSpec("y", np.dtype(np.float32), shape.output_shape)
        self.inputs = (TensorSpec("x", np.dtype(np.float32), shape.input_shape),)
        if self.arguments["add_residual"]:
            self.inputs += (self.output._replace(name="residual"),)
