"""Primitives that only move elements, and so work on any dtype."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from bytemill.binding.movement import Piece, View, plan_copy
from bytemill.binding.sizes import larger, smaller
from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Alias, Listing, Planned, kernel_name
from bytemill.graph.ir.nodes import AlongAxis, DType, KeepsRows, Node, Op, Order, Type
from bytemill.graph.sizes.dims import Size, Sizes, broadcast_shapes, formula, known, may_equal, product, show
from bytemill.graph.sizes.functions import slice_positions
from bytemill.tensors import Array


class SameBytes(Op):
    """The base of the primitives that only read their input in another way, and so never run."""

    def lower(self, node: Node) -> Alias:
        return Alias()

    def describe(self, node: Node) -> None:
        return None


class Reshape(SameBytes):
    shape: Sizes

    foldable = True

    def infer(self, inputs: Sequence[Node]) -> Type:
        (x,) = inputs
        if not may_equal(product(x.shape), product(self.shape)):
            raise InvalidArgument(f"cannot reshape {show(x.shape)} to {show(self.shape)}")
        return x.dtype, self.shape

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        return inputs[0].reshape(known(self.shape))

    def mixes_rows(self, node: Node, index: int) -> bool:
        return node.inputs[0].shape[:1] != node.shape[:1]


class BitCast(SameBytes, KeepsRows):
    """The same bytes, read as another type of the same size."""

    to: DType

    def infer(self, inputs: Sequence[Node]) -> Type:
        (x,) = inputs
        if x.dtype.itemsize != self.to.itemsize:
            raise InvalidArgument(f"the bits of {x.dtype} do not make a {self.to}")
        return self.to, x.shape


class Copy(Op):
    """The base of the primitives that run as one native copy of strided pieces."""

    foldable = True

    @abstractmethod
    def pieces(self, node: Node, source: View, target: View) -> Iterator[Piece]:
        """Pieces that cover `target`, which is all of the result. `source` is all of the first input."""

    def lower(self, node: Node) -> Planned | Alias:
        source, target = View.of(known(node.inputs[0].shape)), View.of(known(node.shape))
        return Planned(plan_copy(self.pieces(node, source, target), target.shape, node.dtype), node.inputs)

    def describe(self, node: Node) -> Listing:
        return Listing(type(self).__name__.lower(), kernel_name("copy"))


class Expand(Copy):
    shape: Sizes

    def infer(self, inputs: Sequence[Node]) -> Type:
        return inputs[0].dtype, broadcast_shapes(inputs[0].shape, self.shape)

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        return np.broadcast_to(inputs[0], known(broadcast_shapes(inputs[0].shape, self.shape)))

    def mixes_rows(self, node: Node, index: int) -> bool:
        return 0 < node.inputs[0].rank < node.rank  # its axis 0 becomes a later one

    def pieces(self, node: Node, source: View, target: View) -> Iterator[Piece]:
        yield Piece(0, View.broadcast(source.shape, target.shape), target)

    def describe(self, node: Node) -> Listing:
        return Listing("copy" if node.inputs[0].shape == node.shape else "expand", kernel_name("copy"))


class Transpose(Copy):
    order: Order

    def infer(self, inputs: Sequence[Node]) -> Type:
        (x,) = inputs
        if sorted(self.order) != list(range(x.rank)):
            raise InvalidArgument(f"{list(self.order)} is not an order of {x.rank} axes")
        return x.dtype, tuple(x.shape[axis] for axis in self.order)

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        return inputs[0].transpose(self.order)

    def mixes_rows(self, node: Node, index: int) -> bool:
        return self.order[0] != 0

    def pieces(self, node: Node, source: View, target: View) -> Iterator[Piece]:
        yield Piece(0, source.transposed(self.order), target)


class Slice(Copy):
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

    def mixes_rows(self, node: Node, index: int) -> bool:
        return self.bounds[0] is not None

    def pieces(self, node: Node, source: View, target: View) -> Iterator[Piece]:
        yield Piece(0, self._selected(source), target)

    def lower(self, node: Node) -> Planned | Alias:
        view = self._selected(View.of(known(node.inputs[0].shape)))
        if 0 not in view.shape and view.is_contiguous:
            return Alias(view.offset * node.dtype.itemsize)
        return super().lower(node)

    def _selected(self, view: View) -> View:
        for axis, (size, bounds) in enumerate(zip(view.shape, self.bounds, strict=True)):
            if bounds:
                start, stop, step = known(bounds)
                # A step past the whole axis is never taken, and could overflow as a stride.
                shortened = step if abs(step) == 1 else larger(smaller(step, size), -size)
                view = view.along(axis, *slice_positions(size, start, stop, step), shortened)
        return view


class Concat(Copy, AlongAxis):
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

    def mixes_rows(self, node: Node, index: int) -> bool:
        return self.axis == 0 and len(node.inputs) > 1

    def pieces(self, node: Node, source: View, target: View) -> Iterator[Piece]:
        start = 0
        for index, part in enumerate(node.inputs):
            whole = View.of(known(part.shape))
            yield Piece(index, whole, target.along(self.axis, start, whole.shape[self.axis]))
            start += whole.shape[self.axis]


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
