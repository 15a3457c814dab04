"""Quantized convolution."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from bytemill._native import ffi, lib
from bytemill.binding import machine
from bytemill.binding.allowance import new_packed
from bytemill.binding.plan import NATIVE_DTYPES, Plan, check
from bytemill.layers import checks
from bytemill.layers.conv_shape import LAYOUTS, ConvShape, conv_arguments
from bytemill.layers.layer import PackedLayer
from bytemill.layers.window import PerAxis
from bytemill.tensors import Array, Shape, TensorSpec

RESULT_TYPES = (*checks.BYTE_TYPES, "int32", "float32")
POST_OPS = [[], ["relu"], ["sum"], ["relu", "sum"], ["sum", "relu"], ["relu", "sum", "relu"]]


class Conv(PackedLayer):
    """An 8-bit convolution over 0 to 3 spatial axes, with exact sums. With none it is a fully connected layer."""

    op = "conv"
    call_names = ("x", "residual")
    array_names = ("weight", "bias", "weight_scale", "weight_zero_point")
    _packed_kind = lib.BM_PACKED_CONV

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
        weight = checks.tensor("weight", weight, checks.BYTE_TYPES)
        layout = checks.choice("weight_layout", weight_layout, LAYOUTS)
        arguments = {"weight_layout": layout} | conv_arguments(weight, layout, groups, strides, pads, dilations)
        outputs = ConvShape.of(arguments).outputs
        zero_points = checks.zero_points("weight_zero_point", weight_zero_point, arguments["weight_dtype"], outputs)
        arguments |= {
            "bias": checks.bias(bias, RESULT_TYPES, outputs),
            "weight_scale": checks.scales("weight_scale", weight_scale, outputs),
            "weight_zero_point": np.array(zero_points, weight.dtype),
            **checks.quantization("input", input_dtype, input_scale, input_zero_point, checks.BYTE_TYPES),
            **checks.quantization("output", output_dtype, output_scale, output_zero_point, RESULT_TYPES),
            "post_ops": _checked_post_ops(post_ops),
            "rounding": checks.choice("rounding", rounding, ("nearest", "down")),
            "clamp": checks.bounds("clamp", clamp),
            "clamp_before_sum": checks.bounds("clamp_before_sum", clamp_before_sum),
        }
        arguments |= _residual_arguments(arguments, residual_dtype, residual_scale, residual_zero_point)
        self._adopt(arguments)
        self._use(self._pack(self._shape.to_ohwi(weight)))

    def __call__(self, x: Array, residual: Array | None = None, *, out: Array | None = None) -> Array:
        return self._run(x, residual, out)

    def unpack(self) -> Array:
        weight = np.empty(self._shape.ohwi, self.arguments["weight_dtype"])
        zero_points = self._per_channel(self.arguments["weight_zero_point"], "int32_t")
        check(lib.bm_conv_unpack(self._weights, zero_points, ffi.from_buffer(weight)))
        return self._shape.from_ohwi(weight)

    def _describe(self) -> None:
        arguments = self.arguments
        self._shape = shape = ConvShape.of(arguments)
        self.inputs = (TensorSpec("x", np.dtype(arguments["input_dtype"]), shape.input_shape),)
        if "sum" in arguments["post_ops"]:
            self.inputs += (TensorSpec("residual", np.dtype(arguments["residual_dtype"]), shape.output_shape),)
        self.output = TensorSpec("y", np.dtype(arguments["output_dtype"]), shape.output_shape)

    def _plan(self, *shapes: Shape) -> Plan:
        return self._convolve(lib.bm_conv_plan, *shapes)

    def _per_channel(self, values: Array | None, c_type: str) -> Any:
        if values is None:
            return ffi.NULL
        spread = np.empty(self._shape.outputs, np.float32 if c_type == "float" else np.int32)
        spread[:] = values
        return ffi.from_buffer(f"{c_type}[]", spread)

    @np.errstate(all="ignore")
    def _pack(self, weight: Array) -> Array:
        arguments = self.arguments
        output_scale, bias = arguments["output_scale"], arguments["bias"]
        float_bias = None
        product = np.float32(arguments["input_scale"]) * arguments["weight_scale"]
        multiplier = checks.ratios("input_scale * weight_scale", product, output_scale)
        if bias is not None and bias.dtype == np.float32:
            float_bias = bias / np.float32(output_scale)
            bias = None
        fields = [
            ffi.from_buffer(weight),
            self._per_channel(arguments["weight_zero_point"], "int32_t"),
            self._per_channel(bias, "int32_t"),
            self._per_channel(multiplier, "float"),
            self._per_channel(float_bias, "float"),
        ]
        unscaled = self.output.dtype == np.int32 and float_bias is None and bool((multiplier == 1).all())
        options = self._native_options(unscaled)
        tensors, draft = ffi.new("bm_conv_tensors *", fields), ffi.new("bm_conv_draft *")
        check(lib.bm_conv_lay_out(options, tensors, machine.native_isa(), draft))
        packed = new_packed(draft.packed_bytes)
        check(lib.bm_conv_pack(draft, tensors, ffi.from_buffer(packed)))
        return packed

    def _native_options(self, unscaled: bool) -> Any:
        arguments, options = self.arguments, ffi.new("bm_conv_options *", [self._shape.native()])
        for role in ("weight", "input", "output", "residual"):
            setattr(options, f"{role}_type", NATIVE_DTYPES[np.dtype(arguments[f"{role}_dtype"])])
        for role in ("input", "output", "residual"):
            setattr(options, f"{role}_zero", arguments[f"{role}_zero_point"])
        post_ops = arguments["post_ops"]
        options.spatial_axes = len(self._shape.window.kernel)
        options.has_residual = "sum" in post_ops
        options.round_down = arguments["rounding"] == "down"
        options.integers_only = unscaled and not (post_ops or arguments["clamp"])
        options.residual_factor = checks.ratio("residual_scale", arguments["residual_scale"], arguments["output_scale"])
        options.low, options.high = _limits(arguments["clamp"], post_ops[-1:] == ["relu"])
        before_sum = _limits(arguments["clamp_before_sum"], post_ops[:2] == ["relu", "sum"])
        options.low_before_sum, options.high_before_sum = before_sum
        return options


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


def _limits(clamp: list[float] | None, relu: bool) -> tuple[float, float]:
    """The one clamp that does the work of a relu and then `clamp`."""
    low, high = clamp or (-math.inf, math.inf)
    return (min(max(low, 0.0), high) if relu else low), high
