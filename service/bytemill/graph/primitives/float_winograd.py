"""Float 3x3 convolution with fewer multiplications, by Winograd's algorithm, and which layers of a network get it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bytemill.binding.float_winograd import plan_winograd
from bytemill.binding.packed import PackedWeights
from bytemill.graph.dims import Sizes, known, product
from bytemill.graph.lowering import Description, Task, laid_out_like
from bytemill.graph.nodes import FLOAT32, Node, Op, Type
from bytemill.graph.primitives.windows import Window
from bytemill.tensors import Array

# With fewer channels the transforms cost more than they save.
_FEWEST_CHANNELS = 16
# A patch of 4 makes the weights 4 times as large, and a patch of 2 1.8 times. It takes this many output pixels to repay
# reading them.
_FEWEST_PIXELS = {4: 400, 2: 36}
# Where the image's size is free, the channels hint at it: networks widen as their images shrink.
_MOST_FILTERS_FOR_LARGE_PATCH = 128 * 128


def patch_for(weights: Array, window: Window, output_shape: Sizes) -> int | None:
    """The side of the patch for an ungrouped float layer, or None if it should be computed directly.

    The choice changes the result's bits, so it rests on the file alone: never on the CPU, the batch or the request.
    """
    outputs, channels = weights.shape[:2]
    plain_3x3 = window.kernel == (3, 3) and window.strides == window.dilations == (1, 1)
    if not plain_3x3 or weights.dtype != FLOAT32 or min(outputs, channels) < _FEWEST_CHANNELS:
        return None
    if not np.isfinite(weights).all():  # the transform would turn an infinite weight into NaN
        return None
    pixels = product(output_shape[1:3])
    if not isinstance(pixels, int):
        return 4 if outputs * channels <= _MOST_FILTERS_FOR_LARGE_PATCH else 2
    return next((patch for patch, fewest in _FEWEST_PIXELS.items() if pixels >= fewest), None)


@dataclass(frozen=True, eq=False)
class WinogradConv(Op):
    """(x[, residual]) -> what `Conv` gives, but for rounding."""

    weights: PackedWeights
    window: Window
    clamps: bool

    def infer(self, inputs: Sequence[Node]) -> Type:
        return FLOAT32, self.window.convolved_shape(inputs, self.weights.depth, self.weights.outputs)

    def mixes_rows(self, node: Node, index: int) -> bool:
        return False

    @property
    def weight_bytes(self) -> int:
        return self.weights.block.nbytes

    def lower(self, node: Node) -> Task:
        plan = plan_winograd(self.weights, known(node.inputs[0].shape), known(self.window.pads), known(node.shape))
        return Task(plan, node.inputs, laid_out_like(node, node.inputs[1:]))

    def describe(self, node: Node) -> Description:
        words = [f"float_conv 3x3 from {self.weights.depth}", "residual" * len(node.inputs[1:]), "clamp" * self.clamps]
        results = product(node.shape)
        operations = 18 * self.weights.depth * results if isinstance(results, int) else 0
        return Description(" + ".join(filter(None, words)), self.weights.kernel_name, True, operations)
