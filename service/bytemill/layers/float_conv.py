"""Float convolution, for the layers of a network that are not quantized."""

from collections.abc import Sequence

import numpy as np

from bytemill.binding import machine
from bytemill.binding.packed import Weights
from bytemill.binding.product_forms import UNCLAMPED, Epilogue
from bytemill.binding.products import float_format, pack_product, unpack_product
from bytemill.layers import checks
from bytemill.layers.conv_shape import conv_arguments, conv_geometry, from_ohwi
from bytemill.layers.product import ProductLayer
from bytemill.layers.window import PerAxis
from bytemill.tensors import Array, TensorSpec


class FloatConv(ProductLayer):
    """A float32 convolution over 0 to 3 spatial axes. `weight` is [K, C/G, *kernel], in float32 or float16."""

    op = "float_conv"
    call_names = ("x", "residual")
    array_names = ("weight", "bias")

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
        self._use(pack_product(Weights(weight), self.arguments["bias"], self._shape, self._format))

    def __call__(self, x: Array, residual: Array | None = None, *, out: Array | None = None) -> Array:
        return self._run(x, residual, out)

    def unpack(self) -> Array:
        weight = from_ohwi(unpack_product(self.weights), "oihw", self._shape.groups)
        return weight.astype(self.arguments["weight_dtype"], copy=False)

    def _describe(self) -> None:
        arguments = self.arguments
        self._shape, self.window = conv_geometry(arguments)
        self._format = float_format(arguments["weight_dtype"], self._shape)
        low, high = arguments["clamp"] or UNCLAMPED
        self.epilogue = Epilogue("after_bias" if arguments["add_residual"] else None, clamp=(low, high))
        source, result = self._free_shapes()
        self.output = TensorSpec("y", np.dtype(np.float32), result)
        self.inputs = (TensorSpec("x", np.dtype(np.float32), source),)
        if self.epilogue.addend:
            self.inputs += (self.output._replace(name="residual"),)
