"""A convolution's weight layouts, groups and channels."""

from typing import Any

import numpy as np

from bytemill.binding.packed import ProductShape
from bytemill.binding.window import AXES, Window
from bytemill.layers import checks
from bytemill.layers.checks import Arguments
from bytemill.layers.window import window_arguments, window_of
from bytemill.tensors import Array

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


def conv_geometry(arguments: Arguments) -> tuple[ProductShape, Window]:
    layout, (outputs, *rest) = arguments.get("weight_layout", "oihw"), arguments["weight_shape"]
    if layout == "ghwio":
        outputs *= rest.pop()
    per_group = rest.pop(0 if layout == "oihw" else -1)
    window = window_of(rest, arguments)
    return ProductShape.of((outputs, per_group), window, arguments["groups"]), window


def to_oihw(weight: Array, layout: str) -> Array:
    if layout == "ghwio":
        weight = np.moveaxis(weight, -1, 1).reshape(-1, *weight.shape[1:-1])
    return weight if layout == "oihw" else np.moveaxis(weight, -1, 1)


def from_ohwi(weight: Array, layout: str, groups: int) -> Array:
    if layout == "ghwio":
        weight = np.moveaxis(weight.reshape(groups, -1, *weight.shape[1:]), 1, -1)
    return np.ascontiguousarray(np.moveaxis(weight, -1, 1) if layout == "oihw" else weight)
