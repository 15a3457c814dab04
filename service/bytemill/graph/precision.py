"""Which arithmetic suits each product: whether it is narrowed, and whether it runs by Winograd's algorithm.

These choices change a result's bits, so they rest on the file and the precision alone: never on the CPU, the batch or
the request.
"""

import math

import numpy as np

from bytemill.binding.packed import Weights
from bytemill.binding.product_forms import MAX_ROW_DEPTH
from bytemill.graph.ir.nodes import FLOAT32
from bytemill.graph.primitives.product import Product
from bytemill.graph.sizes.dims import Sizes, product

# Rounding a row costs about as much as 8 outputs do, and scaling a sum as much as a few steps of depth. A window's row
# must be gathered first. The outputs are those of one group, which rules out depthwise layers.
_LEAST_OUTPUTS, _LEAST_WINDOW_OUTPUTS, _LEAST_DEPTH = 17, 32, 24
# A stem's few channels make short runs in each window, which take long to gather.
_LEAST_CHANNELS, _LEAST_STEM_DEPTH = 8, 96

# With fewer channels the transforms cost more than they save. A line's transform saves less than a square's.
_FEWEST_WINOGRAD_CHANNELS = {1: 32, 2: 16}
# For the window's sides that are not 1: each patch, and how many output pixels it takes to repay reading its weights.
# They are larger than the layer's own: for 3x3, 4 times with a patch of 4, and 1.8 times with a patch of 2.
_FEWEST_PIXELS: dict[str, dict[tuple[int, ...], dict[int, int]]] = {
    "float32": {(3, 3): {4: 400, 2: 36}, (5, 5): {2: 25}, (3,): {4: 48}, (5,): {4: 32}, (7,): {2: 16}},
    "int16": {(3, 3): {4: 144, 2: 36}, (5, 5): {2: 25}, (3,): {4: 48}, (5,): {4: 32}, (7,): {2: 16}},
}
# Where the image's size is free, the channels hint at it: networks widen as their images shrink.
_MOST_FILTERS_FOR_LARGE_PATCH = 128 * 128


def suits_int16(weights: Weights, groups: int = 1) -> bool:
    """Whether a float product gains from integers. They have no infinity or NaN, so such weights stay as they are."""
    outputs, channels, *kernel = weights.shape
    depth = channels * math.prod(kernel)
    least_depth = _LEAST_DEPTH if channels >= _LEAST_CHANNELS else _LEAST_STEM_DEPTH
    least_outputs = _LEAST_WINDOW_OUTPUTS if depth > channels else _LEAST_OUTPUTS
    return outputs // groups >= least_outputs and depth >= least_depth and _is_finite(weights)


def suits_int8_rows(op: Product) -> bool:
    """Only a transformer's matrices, whose rows are tokens."""
    return not op.window.kernel and op.shape.channels <= MAX_ROW_DEPTH and suits_int16(op.weights)


def winograd_patch(op: Product, output_shape: Sizes) -> int:
    """The side of the patch, or 0 if the product should be computed directly."""
    window, (outputs, channels) = op.window, op.weights.shape[:2]
    sides = tuple(side for side in window.kernel if side > 1)
    patches = _FEWEST_PIXELS.get(op.format, {}).get(sides)
    if not patches or op.groups > 1 or len(window.kernel) > 2 or max(window.strides + window.dilations) > 1:
        return 0
    if op.weights.values.dtype != FLOAT32 or min(outputs, channels) < _FEWEST_WINOGRAD_CHANNELS[len(sides)]:
        return 0
    if not _is_finite(op.weights):  # the transform would turn an infinite weight into NaN
        return 0
    if not isinstance(pixels := product(output_shape[1:-1]), int):
        return max(patches) if outputs * channels <= _MOST_FILTERS_FOR_LARGE_PATCH else min(patches)
    return next((patch for patch, fewest in patches.items() if pixels >= fewest), 0)


def _is_finite(weights: Weights) -> bool:
    return bool(np.isfinite(weights.values).all())
