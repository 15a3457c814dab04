"""Quantized convolution."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from bytemill.binding import machine
from bytemill.binding.calibrated import pack_calibrated, unpack_calibrated
from bytemill.binding.packed import Weights
from bytemill.binding.product_forms import UNCLAMPED, Clamp, Epilogue
from bytemill.layers import checks
from bytemill.layers.conv_shape import LAYOUTS, conv_arguments, conv_geometry, from_ohwi, to_oihw
from bytemill.layers.product import ProductLayer
from bytemill.layers.window import PerAxis
from bytemill.tensors import Array, TensorSpec

RESULT_TYPES = (*checks.BYTE_NAMES, "int32", "float32")
POST_OPS = [[], ["relu"], ["sum"], ["relu", "sum"], ["sum", "relu"], ["relu", "sum", "relu"]]


class Conv(ProductLayer):
    """An 8-bit convolution over 0 to 3 spatial axes, with exact sums. With none it is a fully connected layer."""

    op = "conv"
    call_names = ("x", "residual")
    array_names = ("weight", "bias", "weight_scale", "weight_zero_point")
    _format = "int8"

    @machine.standard_floats()
    def __init__(
        self,
        weight: Array,
        bias: Array | None = None,
        *,
        weight_layout: str = "oihw",
        weight_scale: ArrayLike = 1.0,
        weight_zero_point: ArrayLike = 0,
        input_dtype: DTypeLike = "uint8",
        input_scale: ArrayLike = 1.0,
        input_zero_point: ArrayLike = 0,
        output_dtype: DTypeLike = "uint8",
        output_scale: ArrayLike = 1.0,
        output_zero_point: ArrayLike = 0,
        strides: PerAxis = 1,
        pads: PerAxis = 0,
        dilations: PerAxis = 1,
        groups: int = 1,
        post_ops: Sequence[str] = (),
        residual_dtype: DTypeLike | None = None,
        residual_scale: ArrayLike | None = None,
        residual_zero_point: ArrayLike | None = None,
        rounding: str = "nearest",
        clamp: Sequence[float] | None = None,
        clamp_before_sum: Sequence[float] | None = None,
    ) -> None:
        weight = checks.tensor("weight", weight, checks.BYTE_NAMES)
        layout = checks.choice("weight_layout", weight_layout, LAYOUTS)
        arguments = conv_arguments(weight, layout, groups, strides, pads, dilations)
        arguments["weight_layout"] = layout
        weight = to_oihw(weight, layout)
        outputs = len(weight)
        zero_points = checks.zero_points("weight_zero_point", weight_zero_point, arguments["weight_dtype"], outputs)
        arguments |= {
            "bias": checks.bias(bias, RESULT_TYPES, outputs),
            "weight_scale": checks.scales("weight_scale", weight_scale, outputs),
            "weight_zero_point": np.array(zero_points, weight.dtype),
            **checks.quantization("input", input_dtype, input_scale, input_zero_point, checks.BYTE_NAMES),
            **checks.quantization("output", output_dtype, output_scale, output_zero_point, RESULT_TYPES),
            "post_ops": _checked_post_ops(post_ops),
            "rounding": checks.choice("rounding", rounding, ("nearest", "down")),
            "clamp": checks.bounds("clamp", clamp),
            "clamp_before_sum": checks.bounds("clamp_before_sum", clamp_before_sum),
        }
        arguments |= _residual_arguments(arguments, residual_dtype, residual_scale, residual_zero_point)
        self._adopt(arguments)
        weights = Weights(weight, arguments["weight_scale"], arguments["weight_zero_point"])
        source, round_down = checks.quantization_in(arguments, "input"), arguments["rounding"] == "down"
        self._use(pack_calibrated(weights, arguments["bias"], self._shape, source, self.epilogue, round_down))

    def __call__(self, x: Array, residual: Array | None = None, *, out: Array | None = None) -> Array:
        return self._run(x, residual, out)

    def unpack(self) -> Array:
        weight = unpack_calibrated(self.weights, self.arguments["weight_zero_point"])
        return from_ohwi(weight, self.arguments["weight_layout"], self._shape.groups)

    def _describe(self) -> None:
        arguments, post_ops = self.arguments, self.arguments["post_ops"]
        self._shape, self.window = conv_geometry(arguments)
        self.epilogue = Epilogue(
            "after_bias" if "sum" in post_ops else None,
            clamp=_limits(arguments["clamp"], post_ops[-1:] == ["relu"]),
            clamp_before_sum=_limits(arguments["clamp_before_sum"], post_ops[:2] == ["relu", "sum"]),
            residual=checks.quantization_in(arguments, "residual"),
            output=checks.quantization_in(arguments, "output"),
        )
        source, result = self._free_shapes()
        self.inputs = (TensorSpec("x", np.dtype(arguments["input_dtype"]), source),)
        if self.epilogue.addend:
            self.inputs += (TensorSpec("residual", np.dtype(arguments["residual_dtype"]), result),)
        self.output = TensorSpec("y", self.epilogue.dtype, result)


def _checked_post_ops(value: object) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names) and list(names) in POST_OPS:
        return list(names)
    raise checks.refusal("post_ops", value, "a list of relu and at most one sum, up to ['relu', 'sum', 'relu']")


def _residual_arguments(arguments: dict[str, Any], dtype: object, scale: object, zero_point: object) -> dict[str, Any]:
    """Each defaults to the output's."""
    name = checks.dtype_name("residual_dtype", arguments["output_dtype"] if dtype is None else dtype, RESULT_TYPES)
    zero_point = arguments["output_zero_point"] if zero_point is None else zero_point
    return {
        "residual_dtype": name,
        "residual_scale": checks.finite("residual_scale", arguments["output_scale"] if scale is None else scale),
        "residual_zero_point": checks.zero_point("residual_zero_point", zero_point, name),
    }


def _limits(clamp: list[float] | None, relu: bool) -> Clamp:
    """The one clamp that does the work of a relu and then `clamp`."""
    low, high = clamp or UNCLAMPED
    return (min(max(low, 0.0), high) if relu else low), high
