"""Which products of a network run by Winograd's algorithm."""

from dataclasses import replace

import numpy as np

from bytemill.graph.ir.nodes import FLOAT32, Node
from bytemill.graph.primitives.product import Product
from bytemill.graph.primitives.windows import Window
from bytemill.graph.rewrites.driver import Users
from bytemill.graph.sizes.dims import Sizes, product
from bytemill.tensors import Array

# With fewer channels the transforms cost more than they save. A line's transform saves less than a square's.
_FEWEST_CHANNELS = {1: 32, 2: 16}
# For the window's sides that are not 1: each patch, and how many output pixels it takes to repay reading its weights.
# They are larger than the layer's own: for 3x3, 4 times with a patch of 4, and 1.8 times with a patch of 2.
_FEWEST_PIXELS: dict[tuple[int, ...], dict[int, int]] = {
    (3, 3): {4: 400, 2: 36},
    (5, 5): {2: 25},
    (3,): {4: 48},
    (5,): {4: 32},
    (7,): {2: 16},
}
# Where the image's size is free, the channels hint at it: networks widen as their images shrink.
_MOST_FILTERS_FOR_LARGE_PATCH = 128 * 128


def patch_for(weights: Array, window: Window, output_shape: Sizes) -> int | None:
    """The side of the patch for an ungrouped float layer, or None if it should be computed directly.

    The choice changes the result's bits, so it rests on the file alone: never on the CPU, the batch or the request.
    """
    outputs, channels = weights.shape[:2]
    sides = tuple(side for side in window.kernel if side > 1)
    if sides not in _FEWEST_PIXELS or len(window.kernel) > 2 or max(window.strides + window.dilations) > 1:
        return None
    if weights.dtype != FLOAT32 or min(outputs, channels) < _FEWEST_CHANNELS[len(sides)]:
        return None
    if not np.isfinite(weights).all():  # the transform would turn an infinite weight into NaN
        return None
    patches, pixels = _FEWEST_PIXELS[sides], product(output_shape[1:-1])
    if not isinstance(pixels, int):
        return max(patches) if outputs * channels <= _MOST_FILTERS_FOR_LARGE_PATCH else min(patches)
    return next((patch for patch, fewest in patches.items() if pixels >= fewest), None)


def use_winograd(node: Node, users: Users) -> Node | None:
    op = node.op
    if isinstance(op, Product) and op.groups == 1 and (patch := patch_for(op.weights.values, op.window, node.shape)):
        return Node(replace(op, patch=patch), node.inputs, node.name)
    return None
