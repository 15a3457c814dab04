"""Primitives that only move elements, and so work on any dtype."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bytemill.errors import InvalidArgument
from bytemill.graph.dims import Dim, Size, Sizes, formula, may_equal, product, show
from bytemill.graph.nodes import Node, Op, Order, Type
from bytemill.graph.primitives.elementwise import broadcast_shapes
from bytemill.tensors import Array

PadMode = Literal["constant", "edge", "reflect", "wrap"]


def known(sizes: Sequence[Size]) -> tuple[int, ...]:
    """Sizes that must be numbers by now."""
    numbers = tuple(size for size in sizes if not isinstance(size, Dim))
    if len(numbers) != len(sizes):
        raise InvalidArgument(f"the sizes {show(sizes)} must not depend on the request")
    return numbers


@dataclass(frozen=True, eq=False)
class Reshape(Op):
    shape: Sizes

    def infer(self, inputs: Sequence[Node]) -> Type:
        (x,) = inputs
        if not may_equal(product(x.shape), product(self.shape)):
            raise InvalidArgument(f"cannot reshape {show(x.shape)} to {show(self.shape)}")
        return x.dtype, self.shape

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        return inputs[0].reshape(known(self.shape))


@dataclass(frozen=True, eq=False)
class Expand(Op):
    shape: Sizes

    def infer(self, inputs: Sequence[Node]) -> Type:
        return inputs[0].dtype, broadcast_shapes(inputs[0].shape, self.shape)

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        return np.broadcast_to(inputs[0], known(broadcast_shapes(inputs[0].shape, self.shape)))


@dataclass(frozen=True, eq=False)
class Transpose(Op):
    order: Order

    def infer(self, inputs: Sequence[Node]) -> Type:
        (x,) = inputs
        if sorted(self.order) != list(range(x.rank)):
            raise InvalidArgument(f"{list(self.order)} is not an order of {x.rank} axes")
        return x.dtype, tuple(x.shape[axis] for axis in self.order)

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        return inputs[0].transpose(self.order)

    def mixes_rows(self, inputs: Sequence[Node]) -> bool:
        return self.order[0] != 0


@dataclass(frozen=True, eq=False)
class Slice(Op):
    """For each axis, Python's (start, stop, step), or None for all of it."""

    bounds: tuple[tuple[Size, Size, int] | None, ...]

    def infer(self, inputs: Sequence[Node]) -> Type:
        (x,) = inputs
        return x.dtype, tuple(
            formula("slice_length", size, *bounds) if bounds else size
            for size, bounds in zip(x.shape, self.bounds, strict=True)
        )

    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(*known(bounds)) if bounds else slice(None) for bounds in self.bounds)

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        return inputs[0][self.slices()]

    def permuted(self, order: Order) -> Op:
        return Slice(tuple(self.bounds[axis] for axis in order))


@dataclass(frozen=True, eq=False)
class Concat(Op):
    axis: int

    def infer(self, inputs: Sequence[Node]) -> Type:
        first = inputs[0]
        shape = list(first.shape)
        for other in inputs[1:]:
            pairs = list(enumerate(zip(shape, other.shape, strict=False)))
            fits = all(axis == self.axis or may_equal(a, b) for axis, (a, b) in pairs)
            if not fits or other.rank != first.rank or other.dtype != first.dtype:
                raise InvalidArgument(
                    f"cannot join {first.dtype} {show(first.shape)} and "
                    f"{other.dtype} {show(other.shape)} on axis {self.axis}"
                )
            shape = [a + b if axis == self.axis else b if isinstance(b, int) else a for axis, (a, b) in pairs]
        return first.dtype, tuple(shape)

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        return np.concatenate(inputs, self.axis)

    def permuted(self, order: Order) -> Op:
        return Concat(order.index(self.axis))


@dataclass(frozen=True, eq=False)
class Pad(Op):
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


@dataclass(frozen=True, eq=False)
class Gather(Op):
    """(x, indices) -> x with `axis` replaced by the axes of the indices."""

    axis: int

    def infer(self, inputs: Sequence[Node]) -> Type:
        x, indices = inputs
        if indices.dtype not in (np.int32, np.int64):
            raise InvalidArgument(f"indices are {indices.dtype}; they must be int32 or int64")
        return x.dtype, x.shape[: self.axis] + indices.shape + x.shape[self.axis + 1 :]

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        return np.take(inputs[0], inputs[1], self.axis)

    def mixes_rows(self, inputs: Sequence[Node]) -> bool:
        return self.axis == 0 and isinstance(inputs[0].shape[0], Dim)
