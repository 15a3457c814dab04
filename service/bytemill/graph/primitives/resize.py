"""Resizing one or two axes, by the nearest element or by interpolation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from bytemill.binding.plan import NATIVE_DTYPES
from bytemill.binding.product_forms import Quantization
from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Listing, Planned, kernel_name, planned
from bytemill.graph.ir.nodes import FLOAT32, Node, Op, Order, Type
from bytemill.graph.sizes.dims import Dim, Size, known
from bytemill.tensors import Shape

Interpolation = Literal["nearest", "linear", "cubic"]
CROP = "tf_crop_and_resize"


@dataclass(frozen=True)
class Scaling:
    """One axis. A `scale` of 0 is the ratio of the sizes. `region` indexes its start and end in the crop's bounds."""

    axis: int
    size: Size
    scale: float | Dim = 0.0
    region: tuple[int, int] = (0, 0)


class Resize(Op):
    """(x[, bounds of the crop]) -> x with one or two axes resized. The options are those of ONNX's Resize.

    `coordinates` and `rounding` name a `bm_resize_coordinates` and a `bm_resize_rounding`. "nearest" moves elements of
    any dtype. The other interpolations compute in float32, from and to bytes on the sides that have a quantization.
    """

    scalings: tuple[Scaling, ...]
    interpolation: Interpolation
    coordinates: str
    rounding: str = "floor"
    antialias: bool = False
    exclude_outside: bool = False
    cubic_coefficient: float = -0.75
    fill: float = 0.0  # outside the crop, in the units of the result
    input: Quantization | None = None
    output: Quantization | None = None

    foldable = True

    @property
    def only_selects(self) -> bool:
        """Whether every element of the result is one of the input's."""
        return self.interpolation == "nearest" and self.coordinates != CROP

    def infer(self, inputs: Sequence[Node]) -> Type:
        x = inputs[0]
        shape = list(x.shape)
        for scaling in self.scalings:
            if shape[scaling.axis] == 0 and not isinstance(scaling.size, Dim) and scaling.size > 0:
                raise InvalidArgument(f"an empty axis cannot be resized to {scaling.size}")
            shape[scaling.axis] = scaling.size
        if self.interpolation == "nearest":
            return x.dtype, tuple(shape)
        return self.output.dtype if self.output else FLOAT32, tuple(shape)

    def permuted(self, order: Order) -> Op | None:
        moved = tuple(replace(scaling, axis=order.index(scaling.axis)) for scaling in self.scalings)
        return None if self.coordinates == CROP else replace(self, scalings=moved)

    def mixes_rows(self, node: Node, index: int) -> bool:
        return index == 1 or any(scaling.axis == 0 for scaling in self.scalings)

    def lower(self, node: Node) -> Planned:
        x, real = node.inputs[0], Quantization(FLOAT32)
        source, target = self.input or real, self.output or real
        options = {
            **self._layout(known(x.shape)),
            **self.attributes("scalings", "input", "output"),
            "input_type": NATIVE_DTYPES[x.dtype],
            "output_type": NATIVE_DTYPES[node.dtype],
            "input_zero": source.zero_point,
            "output_zero": target.zero_point,
            "factor": source.scale / target.scale,
        }
        return planned("resize", node, options)

    def _layout(self, shape: Shape) -> dict[str, object]:
        """The input as [outer, rows, between, columns, inner]. With one axis to resize, there is one row."""
        scalings = sorted(self.scalings, key=lambda scaling: scaling.axis)
        first, last = scalings[0].axis, scalings[-1].axis
        axes = [
            {
                "input": shape[scaling.axis],
                "output": scaling.size,
                "scale": scaling.scale * 1.0,  # type: ignore[operator]
                "region_start": scaling.region[0],
                "region_end": scaling.region[1],
            }
            for scaling in scalings
        ]
        return {
            "outer": math.prod(shape[:first]),
            "rows": axes[0] if len(axes) == 2 else {"input": 1, "output": 1},
            "between": math.prod(shape[first + 1 : last]),
            "columns": axes[-1],
            "inner": math.prod(shape[last + 1 :]),
        }

    def describe(self, node: Node) -> Listing:
        in_float = self.interpolation != "nearest" and not (self.input and self.output)
        return Listing(f"resize {self.interpolation}", kernel_name("resize"), in_float)
