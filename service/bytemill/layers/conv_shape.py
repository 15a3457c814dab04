"""A convolution's weight layouts, groups and channels."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bytemill.layers import checks
from bytemill.layers.checks import Arguments
from bytemill.layers.window import AXES, NativeWindow, window_arguments
from bytemill.tensors import Array, Shape

LAYOUTS = {"oihw": "[K, C/G, *kernel]", "ohwi": "[K, *kernel, C/G]", "ghwio": "[G, *kernel, C/G, K/G]"}


def conv_arguments(
    weight: Array, layout: str, groups: object, strides: object, pads: object, dilations: object
) -> dict[str, Any]:
    """Check the arguments that give a convolution its shape."""
    rank = weight.ndim - (3 if layout == "ghwio" else 2)
    if not 0 <= rank <= AXES or not weight.size:
        raise checks.refusal("weight", weight, f"{LAYOUTS[layout]} with 0 to {AXES} kernel axes, none of them empty")
    count = checks.integers("groups", groups, [1], 1)[0]
    if layout == "ghwio" and count != len(weight):
        raise checks.refusal("groups", count, f"{len(weight)}, the first axis of the ghwio weight")
    if len(weight) % count:
        raise checks.refusal("groups", count, f"a divisor of the weight's {len(weight)} output channels")
    described = {"weight_shape": list(weight.shape), "weight_dtype": weight.dtype.name, "groups": count}
    return described | window_arguments(rank, strides, pads, dilations)


@dataclass(frozen=True)
class ConvShape:
    layout: str
    groups: int
    ohwi: Shape  # of the weight as the packers take it
    window: NativeWindow

    @classmethod
    def of(cls, arguments: Arguments) -> Self:
        layout = arguments.get("weight_layout", "oihw")
        first, *rest = arguments["weight_shape"]
        if layout == "oihw":
            rest = [*rest[1:], rest[0]]
        elif layout == "ghwio":
            first *= rest.pop()
        return cls(layout, arguments["groups"], (first, *rest), NativeWindow.of(rest[:-1], arguments))

    @property
    def outputs(self) -> int:
        return self.ohwi[0]

    @property
    def input_shape(self) -> Shape:
        return (-1,) * (len(self.ohwi) - 1) + (self.groups * self.ohwi[-1],)

    @property
    def output_shape(self) -> Shape:
        return (*self.input_shape[:-1], self.outputs)

    def native(self) -> list[object]:
        """The fields of a `bm_conv_shape`."""
        return [self.window.native(), self.groups, self.input_shape[-1], self.outputs]

    def to_ohwi(self, weight: Array) -> Array:
        if self.layout != "ohwi":
            last = weight.ndim - 1
            order = (*range(2, last + 1), 1) if self.layout == "oihw" else (last, *range(1, last))
            weight = weight.transpose(0, *order)
        return np.require(weight, requirements=("C", "A")).reshape(self.ohwi)

    def from_ohwi(self, weight: Array) -> Array:
        if self.layout == "ghwio":
            weight = np.moveaxis(weight.reshape(self.groups, -1, *self.ohwi[1:]), 1, -1)
        return np.ascontiguousarray(np.moveaxis(weight, -1, 1) if self.layout == "oihw" else weight)
