"""Float convolution with fewer multiplications, by Winograd's algorithm, and which layers of a network get it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bytemill.binding.packed import PackedWeights
from bytemill.graph.ir.lowering import Description, Task
from bytemill.graph.ir.nodes import FLOAT32, Node, Op, Type
from bytemill.graph.primitives.conv_fusion import Fusion
from bytemill.graph.primitives.windows import Window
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


@dataclass(frozen=True, eq=False)
class WinogradConv(Op):
    """(x[, residual]) -> what `Conv` gives, but for rounding."""

    weights: PackedWeights
    window: Window
    clamps: bool
    fusion: Fusion

    def infer(self, inputs: Sequence[Node]) -> Type:
        source, residuals = self.fusion.input_shape(inputs), self.fusion.residuals(inputs)
        return FLOAT32, self.window.convolved_shape(source, residuals, self.weights.depth, self.weights.outputs)

    def mixes_rows(self, node: Node, index: int) -> bool:
        return False

    @property
    def weight_bytes(self) -> int:
        return self.weights.block.nbytes

    def lower(self, node: Node) -> Task:
        return self.fusion.task(node, self.weights.block, self.window)

    def describe(self, node: Node) -> Description:
        words = [f"float_conv {self.window.words()[0]} from {self.weights.depth}"]
        words += ["+ residual"] * len(self.fusion.residuals(node.inputs)) + ["+ clamp"] * self.clamps
        results = product(node.shape)
        operations = 2 * math.prod(self.window.kernel) * self.weights.depth * results if isinstance(results, int) else 0
        return Description(" ".join(words + self.fusion.words()), self.weights.kernel_name, True, operations)
