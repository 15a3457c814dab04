"""Padding, which runs as a copy of the input and of each piece of the border."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import Literal

from bytemill.binding.movement import Piece, View
from bytemill.binding.sizes import is_traced, larger, smaller
from bytemill.errors import InvalidArgument, LimitExceeded
from bytemill.graph.ir.nodes import Node, Op, Order, Type
from bytemill.graph.primitives.movement import Copy
from bytemill.graph.sizes.dims import Dim, Size, known

PadMode = Literal["constant", "edge", "reflect", "wrap"]
MAX_PIECES = 4096

# A run of one axis: where it starts in the output, its length, and its first source position and step.
Run = tuple[int, int, int, int]


class Pad(Copy):
    """(x, fill value) -> x with (before, after) more elements on each axis.

    A width that depends on the request may come out negative, and then crops. Constant ones become a Slice instead.
    """

    widths: tuple[tuple[Size, Size], ...]
    mode: PadMode = "constant"

    def infer(self, inputs: Sequence[Node]) -> Type:
        x, value = inputs
        if value.dtype != x.dtype or value.rank:
            raise InvalidArgument(f"the fill value must be one {x.dtype}")
        axes = list(zip(x.shape, self.widths, strict=True))
        if self.mode != "constant" and any(_repeats_nothing(size, *pair) for size, pair in axes):
            raise InvalidArgument(f"an empty axis cannot be padded in mode {self.mode}")
        return x.dtype, tuple(size + before + after for size, (before, after) in axes)

    def permuted(self, order: Order) -> Op:
        return Pad(tuple(self.widths[axis] for axis in order), self.mode)

    def mixes_rows(self, node: Node, index: int) -> bool:
        return self.widths[0] != (0, 0)

    def piece_count(self, node: Node) -> int:
        if self.mode == "constant":
            return 2 * node.rank + 1
        count = 1
        for size, total, pair in zip(node.inputs[0].shape, node.shape, self.widths, strict=True):
            if pair != (0, 0):
                copies = total // size if isinstance(size, int) and isinstance(total, int) and size > 1 else 1
                count *= 3 if self.mode == "edge" else 2 + copies
        return min(count, MAX_PIECES)

    def pieces(self, node: Node, source: View, target: View) -> Iterator[Piece]:
        befores = []
        for axis, (size, total) in enumerate(zip(source.shape, target.shape, strict=True)):
            before, after = known(self.widths[axis])
            first = smaller(larger(-before, 0), size)
            source = source.along(axis, first, larger(size + smaller(after, 0) - first, 0))
            befores.append(smaller(larger(before, 0), total))  # a crop may reach into the padding at the other end
        if self.mode == "constant":
            yield from _filled(source, befores, target)
        else:
            yield from _extended(source, befores, target, self.mode)


def _repeats_nothing(size: Size, before: Size, after: Size) -> bool:
    if isinstance(size, Dim) or isinstance(before, Dim) or isinstance(after, Dim):
        return False
    return size + smaller(before, 0) + smaller(after, 0) <= 0 and size + before + after > 0


def _filled(source: View, befores: list[int], target: View) -> Iterator[Piece]:
    for axis, (before, size) in enumerate(zip(befores, source.shape, strict=True)):
        for start, stop in ((0, before), (before + size, target.shape[axis])):
            border = target.along(axis, start, stop - start)
            yield Piece(1, View.broadcast((), border.shape), border)
        target = target.along(axis, before, size)
    yield Piece(0, source, target)


def _extended(source: View, befores: list[int], target: View, mode: PadMode) -> list[Piece]:
    axes = zip(source.shape, befores, target.shape, strict=True)
    runs = [list(islice(_runs(mode, *axis), MAX_PIECES + 1)) for axis in axes]
    if math.prod(map(len, runs)) > MAX_PIECES:
        raise LimitExceeded(f"padding in mode {mode} would repeat its input more than {MAX_PIECES} times")
    pieces = []
    for combination in product(*runs):
        piece = Piece(0, source, target)
        for axis, (at, count, start, step) in enumerate(combination):
            piece = Piece(0, piece.source.along(axis, start, count, step), piece.target.along(axis, at, count))
        pieces.append(piece)
    return pieces


def _runs(mode: PadMode, size: int, before: int, total: int) -> Iterator[Run]:
    if mode == "edge" or size == 1:
        runs = ((0, before, 0, 0), (before, size, 0, 1), (before + size, total - before - size, size - 1, 0))
        yield from (run for run in runs if is_traced(run[1]) or run[1])
        return
    period = size if mode == "wrap" else 2 * size - 2
    at = 0
    while at < total:
        phase = (at - before) % period
        count, start, step = (size - phase, phase, 1) if phase < size else (period - phase, period - phase, -1)
        yield at, smaller(count, total - at), start, step
        at += count
