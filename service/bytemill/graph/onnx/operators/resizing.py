"""Resize, and Upsample, which it replaced."""

import math
from dataclasses import replace
from functools import partial, reduce
from typing import Any, cast, get_args

import numpy as np

from bytemill.binding.product_forms import Quantization
from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import is_constant, make, value_of
from bytemill.graph.ir.nodes import BYTE_TYPES, FLOAT32, Node
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.resize import CROP, Interpolation, Resize, Scaling
from bytemill.graph.sizes.dims import Dim, Size, formula, show

_COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    CROP,
)
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


def _interpolation(node: OnnxNode) -> Interpolation:
    mode = node.choice("mode", (*get_args(Interpolation), "bilinear"))
    return cast(Interpolation, mode.removeprefix("bi"))


def _given(node: OnnxNode, index: int) -> Node | None:
    """Opset 11 has no way to leave an input out but to make it empty."""
    given = node.optional(index)
    return given if given and 0 not in given.shape else None


def _scales(node: OnnxNode, scales: Node, count: int) -> list[Any]:
    if scales.dtype != FLOAT32 or scales.shape != (count,):
        raise InvalidArgument(f"scales is {scales.dtype} {show(scales.shape)}; it must be float32 [{count}]")
    return list(node.decisions.numbers_in(scales))


def _scaled(x: Node, axis: int, scale: Any) -> Scaling:
    size = x.shape[axis]
    if not isinstance(scale, Dim):
        if not isinstance(scale, float) or not 0 < scale < math.inf:
            raise InvalidArgument(f"a scale is {scale!r:.40}; each must be a positive number")
        # Plain formulas let later operators see that two tensors have one size.
        if scale.is_integer():
            return Scaling(axis, size * int(scale), scale)
        if math.frexp(scale)[0] == 0.5:
            return Scaling(axis, size // round(1 / scale), scale)
    return Scaling(axis, formula("truncate", formula("float32_product", formula("float32", size), scale)), scale)


def _sized(node: OnnxNode, x: Node, axes: tuple[int, ...]) -> list[Scaling]:
    sizes = node.required_sizes("sizes", 3)
    if len(sizes) != len(axes):
        raise InvalidArgument(f"sizes is {show(sizes)}; it must have {len(axes)} entries")
    policy = node.choice("keep_aspect_ratio_policy", ("stretch", "not_larger", "not_smaller"))
    if policy == "stretch":
        return [Scaling(axis, size) for axis, size in zip(axes, sizes, strict=True)]
    ratios = (formula("float32_ratio", size, x.shape[axis]) for axis, size in zip(axes, sizes, strict=True))
    scale = reduce(partial(formula, "min" if policy == "not_larger" else "max"), ratios)

    def rounded(size: Size) -> Size:
        return formula("truncate", formula("sum", formula("float32_product", size, scale), cast(Size, 0.5)))

    return [Scaling(axis, rounded(x.shape[axis]), scale) for axis in axes]


def _resized(op: Resize, x: Node, scalings: list[Scaling], *bounds: Node) -> Node:
    """Two axes at a time, which is all of an image."""
    as_bytes = Quantization(x.dtype) if op.interpolation != "nearest" and x.dtype in BYTE_TYPES else None
    if op.interpolation != "nearest" and not as_bytes and x.dtype != FLOAT32:
        raise UnsupportedModel(f"{op.interpolation} interpolation is not supported on {x.dtype} tensors")
    y = build.dequantize(x, as_bytes) if as_bytes else x
    # An antialiased image shrinks by many taps, which costs least along the outer axes, so those go first and alone.
    together = 1 if op.antialias else 2
    scalings = sorted(scalings, key=lambda scaling: scaling.axis, reverse=not op.antialias)
    for first in range(0, len(scalings), together):
        y = make(replace(op, scalings=tuple(scalings[first : first + together])), y, *bounds)
    return build.quantize(y, as_bytes) if as_bytes else y


def _changes(x: Node, scaling: Scaling) -> bool:
    return scaling.size != x.shape[scaling.axis] or scaling.scale not in (0, 1)


@operator("Upsample")
def upsample(node: OnnxNode) -> Node:
    x = node.input()
    scales = _scales(node, node.input(1), x.rank) if node.optional(1) else node.attribute("scales", list[float]())
    if len(scales) != x.rank:
        raise InvalidArgument(f"it has {len(scales)} scales for {x.rank} axes")
    scalings = [_scaled(x, axis, scale) for axis, scale in enumerate(scales)]
    # These opsets leave the coordinates and the rounding open. This is what ONNX Runtime does.
    op = Resize((), _interpolation(node), "asymmetric", "ceil_if_shrinking")
    return _resized(op, x, [scaling for scaling in scalings if _changes(x, scaling)])


@operator("Resize")
def resize(node: OnnxNode) -> Node:
    if node.opset < 11:
        return upsample(node)
    x, scales = node.input(), _given(node, 2)
    axes = node.axes(x.rank) or tuple(range(x.rank))
    if bool(scales) == bool(_given(node, 3)):
        raise InvalidArgument("it needs either scales or sizes, and not both")
    if scales:
        scalings = [_scaled(x, axis, scale) for axis, scale in zip(axes, _scales(node, scales, len(axes)), strict=True)]
    else:
        scalings = _sized(node, x, axes)
    op = Resize(
        (),
        _interpolation(node),
        node.choice("coordinate_transformation_mode", _COORDINATES),
        node.choice("nearest_mode", _ROUNDINGS),
        node.flag("antialias"),
        node.flag("exclude_outside"),
        node.attribute("cubic_coeff_a", -0.75),
        node.attribute("extrapolation_value", 0.0),
    )
    if op.coordinates != CROP:
        return _resized(op, x, [scaling for scaling in scalings if _changes(x, scaling)])
    bounds, count = build.cast(node.input(1), FLOAT32), len(axes)
    if bounds.shape != (2 * count,):
        raise InvalidArgument(f"roi is {show(bounds.shape)}; it must be [{2 * count}]")
    cropped = [
        replace(scaling, region=(index, index + count))
        for index, scaling in enumerate(scalings)
        if _changes(x, scaling) or not is_constant(bounds) or not np.array_equal(value_of(bounds)[index::count], (0, 1))
    ]
    return _resized(op, x, cropped, bounds)
