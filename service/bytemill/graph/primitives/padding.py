"""Padding, which runs as a copy of the input and of each piece of the border."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Literal

import numpy as np

from bytemill.binding.movement import Piece, View
from bytemill.errors import InvalidArgument, LimitExceeded
from bytemill.graph.dims import Size, known
from bytemill.graph.nodes import Node, Op, Order, Type
from bytemill.graph.primitives.movement import Copy
from bytemill.tensors import Array

PadMode = Literal["constant", "edge", "reflect", "wrap"]
MAX_PIECES = 4096

# A run of one axis: where it starts in the output, its length, and its first source position and step.
Run = tuple[int, int, int, int]


@dataclass(frozen=True, eq=False)
class Pad(Copy):
    """(x, fill value) -> x with (before, after) more elements on each axis."""

    widths: tuple[tuple[Size, Size], ...]
    mode: PadMode = "constant"

    def infer(self, inputs: Sequence[Node]) -> Type:
        x, value = inputs
        if value.dtype != x.dtype or value.rank:
            raise InvalidArgument(f"the fill value must be one {x.dtype}")
        axes = list(zip(x.shape, self.widths, strict=True))
        if any(isinstance(width, int) and width < 0 for pair in self.widths for width in pair):
            raise InvalidArgument("a pad that depends on the request's shape came out negative")
        if self.mode != "constant" and any(size == 0 and pair != (0, 0) for size, pair in axes):
            raise InvalidArgument(f"an empty axis cannot be padded in mode {self.mode}")
        return x.dtype, tuple(size + before + after for size, (before, after) in axes)

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        x, value = inputs
        widths = np.array([known(pair) for pair in self.widths])
        if self.mode == "constant":
            return np.pad(x, widths, constant_values=value)
        return np.pad(x, widths, self.mode)

    def permuted(self, order: Order) -> Op:
        return Pad(tuple(self.widths[axis] for axis in order), self.mode)

    def mixes_rows(self, node: Node, index: int) -> bool:
        return self.widths[0] != (0, 0)

    def pieces(self, node: Node, source: View, target: View) -> Iterator[Piece]:
        befores = [known(pair)[0] for pair in self.widths]
        if self.mode == "constant":
            yield from _filled(source, befores, target)
        else:
            yield from _extended(source, befores, target, self.mode)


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
        yield from (run for run in runs if run[1])
        return
    period = size if mode == "wrap" else 2 * size - 2
    at = 0
    while at < total:
        phase = (at - before) % period
        count, start, step = (size - phase, phase, 1) if phase < size else (period - phase, period - phase, -1)
        yield at, min(count, total - at), start, step
        at += count
