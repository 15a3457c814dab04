"""Between a channels-first image and the patches that a window sees in it: [batch, channels * taps, *positions].

With a matrix product, they make a convolution or a transposed one whose weights are data.
"""

import math
from collections.abc import Iterator, Sequence

from bytemill.binding.movement import Piece, View
from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Planned, planned
from bytemill.graph.ir.nodes import FLOAT32, KeepsRows, Node, Type
from bytemill.graph.primitives.movement import Copy
from bytemill.graph.primitives.windows import Window
from bytemill.graph.sizes.dims import Sizes, known


class Unfold(Copy, KeepsRows):
    """An image's patches. The window has no pads."""

    window: Window

    def infer(self, inputs: Sequence[Node]) -> Type:
        (x,) = inputs
        batch, *positions, _ = self.window.output_shape((x.shape[0], *x.shape[2:], 1), 1)
        return x.dtype, (batch, x.shape[1] * math.prod(self.window.kernel), *positions)

    def pieces(self, node: Node, source: View, target: View) -> Iterator[Piece]:
        window, steps = self.window, source.strides[2:]
        shape = (*source.shape[:2], *window.kernel, *target.shape[2:])
        moves = (move * step for move, step in zip(window.dilations + window.strides, steps * 2, strict=True))
        yield Piece(0, View(shape, (*source.strides[:2], *moves)), View.of(shape))


class Fold(KeepsRows):
    """An image of `sizes` that is the sum of the patches, each in its place. What falls outside it is dropped."""

    window: Window
    sizes: Sizes

    def infer(self, inputs: Sequence[Node]) -> Type:
        batch, rows = inputs[0].shape[:2]
        taps = math.prod(self.window.kernel)
        if isinstance(rows, int) and rows % taps:
            raise InvalidArgument(f"{rows} rows do not divide into patches of {taps}")
        return FLOAT32, (batch, rows // taps, *self.sizes)

    def lower(self, node: Node) -> Planned:
        shape, positions = known(node.shape), known(node.inputs[0].shape[2:])
        window, extents = self.window.native(), self.window.extents(shape[0] * shape[1], shape[2:], positions)
        return planned("fold", node, {"window": window, "extents": extents})
