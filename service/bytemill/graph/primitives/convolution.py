"""Convolution, which without spatial axes is a product with a constant matrix: as rewrites see it, and once packed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from bytemill.binding.convolution import pack_winograd
from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Description, Task, laid_out_like
from bytemill.graph.ir.nodes import FLOAT16, FLOAT32, Intermediate, Node, Op, Type
from bytemill.graph.primitives.conv_fusion import UNFUSED, Fusion
from bytemill.graph.primitives.float_winograd import WinogradConv, patch_for
from bytemill.graph.primitives.windows import Quantization, Window, WindowLayer
from bytemill.graph.sizes.dims import Sizes, known, may_equal, product, show
from bytemill.layers import conv
from bytemill.layers.conv_shape import ConvShape
from bytemill.layers.float_conv import FloatConv
from bytemill.layers.gemm_f16 import GemmF16
from bytemill.layers.layer import Layer
from bytemill.tensors import Array

Clamp = tuple[float, float]
UNCLAMPED: Clamp = (-math.inf, math.inf)
RELU: Clamp = (0.0, math.inf)

# Each step that is folded into a layer's weights copies them, and a small file can hold thousands of such steps.
MOST_FOLDS = 8

NO_WINDOW = Window()
_REAL = Quantization(FLOAT32)


@dataclass(frozen=True, eq=False)
class Weights:
    """A constant as the file stores it. Integers have a scale and zero point per row of axis 0."""

    values: Array
    scale: Array | None = None
    zero_point: Array | None = None

    def real(self) -> Array:
        if self.scale is None or self.zero_point is None:
            return self.values.astype(np.float32, copy=False)
        column = (-1,) + (1,) * (self.values.ndim - 1)
        centred = self.values.astype(np.int32) - self.zero_point.reshape(column)
        result: Array = centred.astype(np.float32) * self.scale.reshape(column)
        return result


@dataclass(frozen=True, eq=False)
class Conv(Intermediate):
    """(x[, residual]) -> clamp(clamp_before_sum(x * weights + bias) + residual), in real units.

    Weights are [K, C/groups, *kernel]. With no spatial axis it is a matrix product over x's last
    axis. A tensor without a quantization is float32.
    """

    weights: Weights
    bias: Weights | None = None
    window: Window = NO_WINDOW
    groups: int = 1
    input: Quantization | None = None
    residual: Quantization | None = None
    output: Quantization | None = None
    clamp_before_sum: Clamp = UNCLAMPED
    clamp: Clamp = UNCLAMPED
    folds: int = 0  # how many later steps are in its weights and bias, up to MOST_FOLDS
    fusion: Fusion = UNFUSED  # set by the last rewrites that look at layers, so the others need not know of it

    @property
    def arithmetic(self) -> Literal["int8", "float16", "float32"]:
        """Which kind of layer will run it."""
        if self.input:
            return "int8"
        half = self.weights.values.dtype == FLOAT16 and not self.window.kernel
        return "float16" if half else "float32"

    @property
    def is_float32_product(self) -> bool:
        """Whether it multiplies each pixel by one float32 matrix, as a MatMul or a 1x1 convolution does."""
        window = self.window
        pointwise = all(size == 1 for size in window.kernel + window.strides) and all(pad == 0 for pad in window.pads)
        return pointwise and self.groups == 1 and self.weights.values.dtype == FLOAT32

    def infer(self, inputs: Sequence[Node]) -> Type:
        filters, per_group = self.weights.values.shape[:2]
        source, residuals = self.fusion.input_shape(inputs), self.fusion.residuals(inputs)
        shape = self.window.convolved_shape(source, residuals, per_group * self.groups, filters)
        if filters % self.groups:
            raise InvalidArgument(f"{filters} filters do not divide into {self.groups} groups")
        if self.bias and self.bias.values.shape != (filters,):
            raise InvalidArgument(f"the bias is {show(self.bias.values.shape)}, not [{filters}]")
        return self.output.dtype if self.output else FLOAT32, shape

    def mixes_rows(self, node: Node, index: int) -> bool:
        return self.fusion.mixes_rows(node, index)

    def packed(self, node: Node) -> Op:
        has_residual = bool(self.fusion.residuals(node.inputs))
        if patch := self.winograd_patch(node.shape):
            values = self.weights.values if len(self.window.kernel) == 2 else self.weights.values[:, :, None]
            weights = pack_winograd(values, self.bias.real() if self.bias else None, patch, has_residual, self.clamp)
            return WinogradConv(weights, self.window, self.clamp != UNCLAMPED, self.fusion)
        return PackedConv(_conv_layer(self, has_residual), self.window, self.fusion)

    def winograd_patch(self, output_shape: Sizes) -> int | None:
        return patch_for(self.weights.values, self.window, output_shape) if self.groups == 1 else None


@dataclass(frozen=True, eq=False)
class PackedConv(WindowLayer):
    """(x[, residual]) through one of the layers with weights."""

    runs = (conv.Conv, FloatConv, GemmF16)

    fusion: Fusion = UNFUSED

    @classmethod
    def of(cls, layer: Layer) -> Self:
        if isinstance(layer, GemmF16):
            return cls(layer, NO_WINDOW)
        return cls(layer, Window.of(ConvShape.of(layer.arguments).window.kernel, layer))

    def infer(self, inputs: Sequence[Node]) -> Type:
        source, addends = self.fusion.input_shape(inputs), self.fusion.residuals(inputs)
        first, output = self.layer.inputs[0], self.layer.output
        shape = self.window.output_shape(source, output.shape[-1])
        if not may_equal(source[-1], first.shape[-1]):
            raise InvalidArgument(f"{first.name} has {source[-1]} channels; the weights take {first.shape[-1]}")
        for spec, addend in zip(self.layer.inputs[1:], addends, strict=True):
            if not all(map(may_equal, addend.shape, shape)):
                raise InvalidArgument(f"{spec.name} has shape {show(addend.shape)}; it must be {show(shape)}")
        return output.dtype, shape

    def mixes_rows(self, node: Node, index: int) -> bool:
        return self.fusion.mixes_rows(node, index)

    def lower(self, node: Node) -> Task:
        if self.fusion != UNFUSED:
            assert self.layer.packed is not None
            return self.fusion.task(node, self.layer.packed, self.window)
        shapes = [known(x.shape) for x in node.inputs]
        if self.window.kernel:
            plan = self.padded_layer().plan(*shapes)
        else:  # a matrix product, over any number of leading axes
            plan = self.layer.plan(*((math.prod(shape[:-1]), shape[-1]) for shape in shapes))
        return Task(plan, node.inputs, laid_out_like(node, node.inputs[1:]))

    def describe(self, node: Node) -> Description:
        layer, arguments = self.layer, self.layer.arguments
        kernel, steps = self.window.words()
        words = [f"{layer.op} {kernel}" if kernel else "matmul", f"from {layer.inputs[0].shape[-1]}", *steps]
        if arguments.get("groups", 1) > 1:
            words.append(f"groups {arguments['groups']}")
        if len(layer.inputs) > 1:
            words.append("+ residual")
        if arguments.get("clamp") or arguments.get("relu") or "relu" in arguments.get("post_ops", ()):
            words.append("+ clamp")
        words += self.fusion.words()
        positions = product(node.shape[:-1])
        operations = 2 * math.prod(arguments["weight_shape"]) * positions if isinstance(positions, int) else 0
        return Description(" ".join(words), layer.kernel_name, layer.inputs[0].dtype.kind == "f", operations)


def _conv_layer(op: Conv, has_residual: bool) -> Layer:
    if op.input:
        return _int8_layer(op, op.input, has_residual)
    bias = op.bias.real() if op.bias else None
    stored = op.weights.values
    if op.arithmetic == "float16" and np.isfinite(stored).all():
        return GemmF16(stored, bias, beta=float(has_residual), transposed=True, relu=op.clamp == RELU)
    return FloatConv(
        stored if op.weights.scale is None else op.weights.real(),
        bias,
        groups=op.groups,
        add_residual=has_residual,
        clamp=None if op.clamp == UNCLAMPED else op.clamp,
        **op.window.arguments(),
    )


def _int8_layer(op: Conv, source: Quantization, has_residual: bool) -> Layer:
    weights, output = op.weights, op.output or _REAL
    assert weights.scale is not None and weights.zero_point is not None
    return conv.Conv(
        weights.values,
        _bias(op.bias, np.float32(source.scale) * weights.scale) if op.bias else None,
        weight_scale=weights.scale,
        weight_zero_point=weights.zero_point,
        groups=op.groups,
        post_ops=["sum"] if has_residual else [],
        clamp=_in_steps(op.clamp, output),
        clamp_before_sum=_in_steps(op.clamp_before_sum, output),
        **source.arguments("input"),
        **output.arguments("output"),
        **(op.residual or _REAL).arguments("residual"),
        **op.window.arguments(),
    )


def _bias(bias: Weights, accumulator_unit: Array) -> Array:
    """Integers where the file counts the bias in the accumulator's units, as quantizers do; otherwise real numbers."""
    if bias.scale is not None and bias.values.dtype == np.int32 and not np.any(bias.zero_point):
        in_units = (abs(bias.scale - accumulator_unit) <= 1e-6 * abs(accumulator_unit)).all()
        return bias.values if in_units else bias.real()
    return bias.real()


def _in_steps(clamp: Clamp, output: Quantization) -> list[float] | None:
    return None if clamp == UNCLAMPED else [float(np.float32(limit) / np.float32(output.scale)) for limit in clamp]
