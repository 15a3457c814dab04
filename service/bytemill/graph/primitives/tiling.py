"""Repeating a tensor along an axis."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from bytemill.binding.movement import Piece, View
from bytemill.graph.ir.nodes import AlongAxis, Node, Type
from bytemill.graph.primitives.movement import Copy
from bytemill.graph.sizes.dims import Size, known
from bytemill.tensors import Array


class Tile(Copy, AlongAxis):
    """`repeats` copies of x, joined along `axis`."""

    repeats: Size

    def infer(self, inputs: Sequence[Node]) -> Type:
        (x,) = inputs
        return x.dtype, tuple(size * self.repeats if axis == self.axis else size for axis, size in enumerate(x.shape))

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        (x,) = inputs
        return np.tile(x, known([self.repeats]) + (1,) * (x.ndim - self.axis - 1))

    def pieces(self, node: Node, source: View, target: View) -> Iterator[Piece]:
        outer, inner = math.prod(source.shape[: self.axis]), math.prod(source.shape[self.axis :])
        shape = known((outer, self.repeats, inner))
        yield Piece(0, View(shape, (inner, 0, 1)), View.of(shape))
