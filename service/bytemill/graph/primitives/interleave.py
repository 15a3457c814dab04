"""The copy that ends a transposed convolution: it spreads blocks of channels over neighbouring pixels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from bytemill.binding.movement import Piece, View
from bytemill.binding.sizes import larger, smaller
from bytemill.graph.ir.nodes import KeepsRows, Node, Type
from bytemill.graph.primitives.movement import Copy
from bytemill.graph.sizes.dims import Size, Sizes, known


@dataclass(frozen=True)
class Phases:
    """Along one axis, position j of an input holds the `count` pixels of the result from `first + j * stride` on."""

    first: Size
    count: int

    def runs(self, stride: int, size: int) -> Iterator[tuple[int, int, int, int]]:
        """What falls within an axis of `size`, as (first position, positions, first phase, phases).

        The positions that lie wholly within it make one run. Those at either end may be cut.
        """
        (first,) = known([self.first])
        start = (stride - 1 - first) // stride
        stop = larger(start, (size - first - self.count) // stride + 1)
        yield start, stop - start, 0, self.count
        for position in (start - 1, stop):
            at = first + position * stride
            skipped = larger(0, -at)
            yield position, 1, skipped, smaller(self.count, size - at) - skipped


class Interleave(Copy, KeepsRows):
    """Inputs of [batch, *positions, phases * channels] -> [batch, *sizes, channels].

    `parts` has each input's `Phases` for each spatial axis. Together they must cover the result. Whatever falls outside
    it is dropped.
    """

    sizes: Sizes
    strides: tuple[int, ...]
    parts: tuple[tuple[Phases, ...], ...]

    def phase_count(self, index: int) -> int:
        return math.prod(phases.count for phases in self.parts[index])

    def infer(self, inputs: Sequence[Node]) -> Type:
        first = inputs[0]
        return first.dtype, (first.shape[0], *self.sizes, first.shape[-1] // self.phase_count(0))

    def piece_count(self, node: Node) -> int:
        return int(len(self.parts) * 3 ** len(self.strides))

    def pieces(self, node: Node, source: View, target: View) -> Iterator[Piece]:
        rank, (_, *sizes, channels) = len(self.strides), target.shape
        # Both views have the axes [batch, position, phase, position, phase, ..., channels].
        order = (0, *(axis + offset for axis in range(1, rank + 1) for offset in (0, rank)), 2 * rank + 1)
        steps = [
            step for stride, one in zip(self.strides, target.strides[1:], strict=False) for step in (stride * one, one)
        ]
        for index, (x, part) in enumerate(zip(node.inputs, self.parts, strict=True)):
            whole = View.of((*known(x.shape[:-1]), *(phases.count for phases in part), channels)).transposed(order)
            firsts = known([phases.first for phases in part])
            offset = sum(first * step for first, step in zip(firsts, steps[1::2], strict=True))
            spread = View(whole.shape, (target.strides[0], *steps, 1), offset)
            axes = zip(part, self.strides, sizes, strict=True)
            runs = [[run for run in phases.runs(*rest) if run[1] > 0 and run[3] > 0] for phases, *rest in axes]
            for combination in product(*runs):
                views = whole, spread
                for axis, (position, positions, phase, phases) in enumerate(combination):
                    assert position >= 0 and position + positions <= whole.shape[2 * axis + 1]
                    a, b = (
                        v.along(2 * axis + 1, position, positions).along(2 * axis + 2, phase, phases) for v in views
                    )
                    views = a, b
                yield Piece(index, *views)
