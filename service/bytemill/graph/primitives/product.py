"""The product with weights: a convolution, which without spatial axes multiplies the last axis by a matrix."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, field, replace
from typing import Any, Self

import numpy as np

from bytemill.binding.calibrated import pack_calibrated
from bytemill.binding.packed import BlockWeights, Format, PackedWeights, ProductShape, Weights
from bytemill.binding.product_forms import REAL, UNCLAMPED, Epilogue, Int8Rows, Int16Rows, Joined, Quantization
from bytemill.binding.products import float_format, pack_product, plan_product
from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Listing, Planned, laid_out_like
from bytemill.graph.ir.nodes import FLOAT32, Intermediate, Node, Op, Type
from bytemill.graph.primitives.windows import Window
from bytemill.graph.sizes.dims import Sizes, known, may_equal, product, show

# Each step that is folded into a product's weights copies them, and a small file can hold thousands of such steps.
MOST_FOLDS = 8

_FORMATS: dict[type, Format] = {Quantization: "int8", Int8Rows: "int8_by_row", Int16Rows: "int16"}


class ProductForm(Op):
    """(x[, addend]) -> epilogue(x * weights). A product keeps this form when it is packed.

    x is float32 unless `input` is a Quantization. With `joined`, several inputs stand for it.
    """

    _: KW_ONLY
    window: Window = field(default_factory=Window)
    input: Quantization | Int8Rows | Int16Rows | None = None
    joined: Joined | None = None
    epilogue: Epilogue = field(default_factory=Epilogue)

    @property
    @abstractmethod
    def shape(self) -> ProductShape: ...

    @property
    def couples_rows(self) -> bool:
        return isinstance(self.input, Int8Rows) and self.input.as_one_tensor

    def addends(self, inputs: Sequence[Node]) -> Sequence[Node]:
        return inputs[-1:] if self.epilogue.addend else ()

    def infer(self, inputs: Sequence[Node]) -> Type:
        source, weights = self._input_shape(inputs), self.shape
        shape = self.window.output_shape(source, weights.outputs)
        if not may_equal(source[-1], weights.channels):
            raise InvalidArgument(f"the input has {source[-1]} channels; the weights take {weights.channels}")
        for addend in self.addends(inputs):
            if not all(map(may_equal, addend.shape, shape)):
                raise InvalidArgument(f"the residual is {show(addend.shape)}; it must be {show(shape)}")
        return self.epilogue.dtype, shape

    def mixes_rows(self, node: Node, index: int) -> bool:
        # Every row reads the whole of a joined input's scale and shift. The only axis of a vector is summed over.
        is_read_whole = bool(self.joined and self.joined.clamp and index - len(self.joined.ranges) in (0, 1))
        return is_read_whole or self.couples_rows or (index == 0 and node.rank == 1)

    def _input_shape(self, inputs: Sequence[Node]) -> Sizes:
        first = inputs[0].shape
        if not self.joined:
            return first
        for other in inputs[1 : len(self.joined.ranges)]:
            if not all(map(may_equal, first[:-1], other.shape[:-1])):
                raise InvalidArgument(f"cannot join the channels of {show(first)} and {show(other.shape)}")
        return (*first[:-1], sum(count for _, count in self.joined.ranges))


class Product(ProductForm, Intermediate):
    """A product as rewrites see it. Its weights are [outputs, channels in a group, *kernel]."""

    weights: Weights
    bias: Weights | None = None
    groups: int = 1
    folds: int = 0  # how many later steps are in its weights and bias, up to MOST_FOLDS
    patch: int = 0  # the side of what Winograd's algorithm computes at once, or 0 for a direct product

    @property
    def shape(self) -> ProductShape:
        return ProductShape.of(self.weights.shape, self.window, self.groups)

    @property
    def format(self) -> Format:
        if self.input:
            return _FORMATS[type(self.input)]
        if isinstance(self.weights, BlockWeights):
            return "blocks"
        return float_format(self.weights.values.dtype, self.shape)

    @property
    def is_pointwise(self) -> bool:
        """Whether it multiplies each pixel by one matrix, as a MatMul or a 1x1 convolution does."""
        sides, pads = self.window.kernel + self.window.strides, self.window.pads
        return self.groups == 1 and all(side == 1 for side in sides) and all(pad == 0 for pad in pads)

    @property
    def is_float32_matrix(self) -> bool:
        return self.is_pointwise and not self.input and self.weights.values.dtype == FLOAT32

    def then(self, **steps: Any) -> Self:
        """This product with other fields in its epilogue."""
        return replace(self, epilogue=replace(self.epilogue, **steps))

    def infer(self, inputs: Sequence[Node]) -> Type:
        result, outputs = super().infer(inputs), self.weights.shape[0]
        if outputs % self.groups:
            raise InvalidArgument(f"{outputs} filters do not divide into {self.groups} groups")
        if self.bias and self.bias.shape != (outputs,):
            raise InvalidArgument(f"the bias is {show(self.bias.shape)}, not [{outputs}]")
        return result

    def packed(self, node: Node) -> Op:
        if isinstance(self.input, Quantization):
            weights = self._pack_calibrated(self.input)
        else:
            bias = self.bias.real() if self.bias else None
            rows = self.input if isinstance(self.input, Int8Rows) else None
            arguments = self.weights, bias, self.shape, self.format
            weights = pack_product(*arguments, rows=rows, patch=self.patch, may_split_sums=self.is_float32_matrix)
        return PackedProduct(weights, window=self.window, input=self.input, joined=self.joined, epilogue=self.epilogue)

    def _pack_calibrated(self, source: Quantization) -> PackedWeights:
        """The bias stays in integers where the file counts it in the units of the sums, as quantizers do."""
        assert self.weights.scale is not None
        stored, unit = self.bias, np.float32(source.scale) * self.weights.scale
        bias = stored.real() if stored else None
        if stored and stored.scale is not None and stored.values.dtype == np.int32 and not np.any(stored.zero_point):
            bias = stored.values if (abs(stored.scale - unit) <= 1e-6 * abs(unit)).all() else bias
        clamps = np.array([self.epilogue.clamp_before_sum, self.epilogue.clamp], np.float32)
        first, last = clamps / np.float32((self.epilogue.output or REAL).scale)
        in_steps = replace(self.epilogue, clamp_before_sum=tuple(first), clamp=tuple(last))
        return pack_calibrated(self.weights, bias, self.shape, source, in_steps)


class PackedProduct(ProductForm):
    weights: PackedWeights

    @property
    def shape(self) -> ProductShape:
        return self.weights.shape

    def lower(self, node: Node) -> Planned:
        shapes = [known(x.shape) for x in node.inputs]
        plan = plan_product(self.weights, self.window, self.epilogue, shapes, self.joined)
        return Planned(plan, node.inputs, laid_out_like(node, self.addends(node.inputs)))

    def describe(self, node: Node) -> Listing:
        shape, (kernel, steps), is_rounded = self.shape, self.window.words(), "int" in self.weights.format
        kind = f"{'conv' if is_rounded else 'float_conv'} {kernel}" if kernel else "matmul"
        words = ["dynamic"] * isinstance(self.input, Int8Rows) + [kind, f"from {shape.channels}", *steps]
        words += [f"groups {shape.groups}"] * (shape.groups > 1) + [f"+ {step}" for step in self._fused_steps()]
        positions = product(node.shape[:-1])
        operations = 2 * math.prod(shape.weight_shape) * positions if isinstance(positions, int) else 0
        return Listing(" ".join(words), self.weights.kernel_name, not is_rounded, operations)

    def _fused_steps(self) -> list[str]:
        epilogue, joined = self.epilogue, self.joined
        steps = {
            "residual": epilogue.addend and epilogue.addend != "last",
            "clamp": epilogue.clamp != UNCLAMPED,
            "concat": joined and len(joined.ranges) > 1,
            "slice": joined and len(joined.ranges) == 1 and not joined.clamp,
            "input norm": joined and joined.clamp,
            str(epilogue.activation): epilogue.activation,
        }
        return [step for step, is_fused in steps.items() if is_fused] + ["residual"] * (epilogue.addend == "last")
