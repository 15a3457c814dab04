"""Writes each primitive that moves elements as the strided pieces of one copy."""

import math
from collections.abc import Iterator
from itertools import islice, product

from bytemill.binding.movement import Piece, View
from bytemill.errors import LimitExceeded
from bytemill.graph.nodes import Node
from bytemill.graph.primitives.movement import Concat, Expand, Pad, PadMode, Slice, Transpose, known

MAX_PIECES = 4096

# A run of one axis: where it starts in the output, its length, and its first source position and step.
Run = tuple[int, int, int, int]


def pieces_of(node: Node) -> list[Piece]:
    source, target = View.of(known(node.inputs[0].shape)), View.of(known(node.shape))
    match node.op:
        case Transpose(order):
            return [Piece(0, source.transposed(order), target)]
        case Expand():
            return [Piece(0, View.broadcast(source.shape, target.shape), target)]
        case Slice() as op:
            return [Piece(0, sliced(source, op), target)]
        case Concat(axis):
            return list(_joined(node.inputs, axis, target))
        case Pad(widths, "constant"):
            return list(_filled(source, [known(pair)[0] for pair in widths], target))
        case Pad(widths, mode):
            return _extended(source, [known(pair)[0] for pair in widths], target, mode)
    raise NotImplementedError(node.op)


def sliced(view: View, op: Slice) -> View:
    for axis, part in enumerate(op.slices()):
        positions = range(view.shape[axis])[part]
        view = view.along(axis, positions.start, len(positions), positions.step if len(positions) > 1 else 1)
    return view


def _joined(parts: tuple[Node, ...], axis: int, target: View) -> Iterator[Piece]:
    start = 0
    for index, part in enumerate(parts):
        source = View.of(known(part.shape))
        yield Piece(index, source, target.along(axis, start, source.shape[axis]))
        start += source.shape[axis]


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
