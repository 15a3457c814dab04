"""What convolutions and pools share: a window that slides over a channels-last tensor, and its layer's quantization."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

from bytemill.binding.sizes import is_traced
from bytemill.errors import InvalidArgument
from bytemill.graph.ir.nodes import DType, Node
from bytemill.graph.primitives.layer_op import LayerOp
from bytemill.graph.sizes.dims import Size, Sizes, formula, known, may_equal, show
from bytemill.layers.layer import Layer
from bytemill.layers.window import AXES, NativeWindow


@dataclass(frozen=True)
class Quantization:
    """How one tensor's integers stand for real numbers."""

    dtype: DType
    scale: float = 1.0
    zero_point: int = 0

    def arguments(self, role: str) -> dict[str, Any]:
        """As a layer's constructor takes it, such as `input_scale`."""
        return {f"{role}_{name}": value for name, value in vars(self).items()}


@dataclass(frozen=True)
class Window:
    """Per spatial axis; `pads` has all beginnings, then all ends. A kernel of -1 is the axis."""

    kernel: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    pads: Sizes = ()
    dilations: tuple[int, ...] = ()
    ceil_mode: bool = False

    def output_shape(self, shape: Sizes, channels: Size) -> Sizes:
        rank = len(self.kernel)
        if not shape or (rank and len(shape) != rank + 2):
            raise InvalidArgument(f"the input is {show(shape)}; it must have {rank + 2} axes")
        if not rank:
            return (*shape[:-1], channels)
        sizes = (self._positions(axis, size) for axis, size in enumerate(shape[1:-1]))
        return (shape[0], *sizes, channels)

    def convolved_shape(self, source: Sizes, residuals: Sequence[Node], channels: int, outputs: int) -> Sizes:
        """The result's shape for an input of shape `source` and perhaps a residual, once both fit the weights."""
        shape = self.output_shape(source, outputs)
        if not may_equal(source[-1], channels):
            raise InvalidArgument(f"the input has {source[-1]} channels; the weights take {channels}")
        for residual in residuals:
            if not all(map(may_equal, residual.shape, shape)):
                raise InvalidArgument(f"the residual is {show(residual.shape)}; it must be {show(shape)}")
        return shape

    def _positions(self, axis: int, size: Size) -> Size:
        if self.kernel[axis] == -1:
            return 1
        stride, before, after = self.strides[axis], *self.pads[axis :: len(self.kernel)]
        span = (self.kernel[axis] - 1) * self.dilations[axis] + 1
        room = size + before + after - span
        # A last window that overhangs still counts under ceil_mode, if it starts within the input.
        count = (room + (stride - 1 if self.ceil_mode else 0)) // stride + 1
        if self.ceil_mode and (isinstance(count, int) or after != 0 or stride > span):
            count = formula("min", count, (size + before - 1) // stride + 1)
        if isinstance(count, int) and count < 1:
            raise InvalidArgument(
                f"the kernel spans {span} on spatial axis {axis}, more than the padded input's {room + span}"
            )
        return count

    @classmethod
    def of(cls, kernel: Sequence[int], layer: Layer) -> Self:
        strides, pads, dilations = (tuple(layer.arguments[name]) for name in ("strides", "pads", "dilations"))
        return cls(tuple(kernel), strides, pads, dilations, layer.arguments.get("ceil_mode", False))

    def arguments(self) -> dict[str, Any]:
        """As a layer's constructor takes it. A pad that depends on the request is put in later, by `WindowLayer`."""
        pads = [pad if isinstance(pad, int) else 0 for pad in self.pads]
        return {"strides": self.strides, "pads": pads, "dilations": self.dilations}

    def native(self, batch: int, inputs: Sequence[int], outputs: Sequence[int]) -> tuple[object, object]:
        """The `bm_window` and the `bm_extents`, for a kernel that has no layer."""
        rank = len(self.kernel)
        unused, pads = [1] * (AXES - rank), known(self.pads[:rank])
        window = NativeWindow(self.kernel, self.strides, self.dilations, pads, pads).native()
        sizes = {"input": [*unused, *inputs], "output": [*unused, *outputs], "pad": [*(0 for _ in unused), *pads]}
        return window, {"batch": batch, **sizes}

    def words(self) -> tuple[str, list[str]]:
        """The kernel, such as "3x3", and the strides and dilations that are not 1."""
        kernel = "global" if set(self.kernel) == {-1} else "x".join(map(str, self.kernel))
        steps = (("stride", self.strides), ("dilation", self.dilations))
        return kernel, [
            f"{label} {'x'.join(str(value) for value, _ in groupby(values))}"
            for label, values in steps
            if max(values, default=1) > 1
        ]


@dataclass(frozen=True, eq=False)
class WindowLayer(LayerOp):
    """A layer that slides a window. The window's pads, which may depend on the request, overrule the layer's."""

    window: Window

    def padded_layer(self) -> Layer:
        layer, pads = self.layer, list(known(self.window.pads))
        if not any(map(is_traced, pads)) and pads == layer.arguments["pads"]:  # one program serves all traced pads
            return layer
        return layer.from_packed({**layer.arguments, "pads": pads}, layer.packed)
