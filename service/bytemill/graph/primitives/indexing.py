"""Primitives that make indices, or that gather and scatter by them."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from bytemill.binding.indexing import Indexing
from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.ir.lowering import Listing, Planned, planned
from bytemill.graph.ir.nodes import INT32, INT64, MixesRows, Node, Op, Type, check_operand
from bytemill.graph.primitives.along_axes import Reduction
from bytemill.graph.sizes.dims import Dim, Size, Sizes, known, may_equal, product, show
from bytemill.tensors import Array, Shape


class Iota(MixesRows):
    """The int64 numbers from 0 to `count` - 1. It has no input."""

    count: Size

    foldable = True

    def infer(self, inputs: Sequence[Node]) -> Type:
        return INT64, (self.count,)

    def lower(self, node: Node) -> Planned:
        return planned("iota", node, [self.count])


class GatherAt(Op):
    """(data, indices) -> what the indices name. A subclass says how they do."""

    @abstractmethod
    def gathered_shape(self, data: Sizes, indices: Sizes) -> Sizes:
        """Raises InvalidArgument if the two do not fit."""

    @abstractmethod
    def indexing(self, data: Shape, indices: Shape) -> Indexing: ...

    foldable = True

    def infer(self, inputs: Sequence[Node]) -> Type:
        data, indices = inputs
        if indices.dtype not in (INT32, INT64):
            raise InvalidArgument(f"indices are {indices.dtype}; they must be int32 or int64")
        return data.dtype, self.gathered_shape(data.shape, indices.shape)

    def lower(self, node: Node) -> Planned:
        data, indices = node.inputs
        indexing = self.indexing(known(data.shape), known(indices.shape))
        return planned("indexing", node, indexing.fields(node.dtype, indices.dtype))

    def describe(self, node: Node) -> Listing:
        return Listing("gather", "indexing")


class Gather(GatherAt):
    """The axes of the indices take the place of the data's `axis`."""

    axis: int

    def gathered_shape(self, data: Sizes, indices: Sizes) -> Sizes:
        return data[: self.axis] + indices + data[self.axis + 1 :]

    def indexing(self, data: Shape, indices: Shape) -> Indexing:
        return Indexing.of_axis(data, indices, self.axis)

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        return np.take(inputs[0], inputs[1], self.axis)

    def mixes_rows(self, node: Node, index: int) -> bool:
        # The result's axis 0 is that of the indices if they replace the data's, and otherwise the data's.
        return self.axis == 0 if index == 0 else self.axis != 0


class GatherElements(GatherAt):
    """Each index replaces its own coordinate on `axis`."""

    axis: int

    def gathered_shape(self, data: Sizes, indices: Sizes) -> Sizes:
        others = [pair for axis, pair in enumerate(zip(data, indices, strict=False)) if axis != self.axis]
        if len(data) != len(indices) or any(isinstance(a, int) and isinstance(b, int) and b > a for a, b in others):
            raise InvalidArgument(f"indices {show(indices)} do not fit within {show(data)}, axis {self.axis} aside")
        return indices

    def indexing(self, data: Shape, indices: Shape) -> Indexing:
        return Indexing.of_elements(data, indices, self.axis)

    def mixes_rows(self, node: Node, index: int) -> bool:
        data, indices = node.inputs
        if self.axis == 0:
            return index == 0
        return data.shape[0] != indices.shape[0]  # it does not broadcast


class GatherSlices(GatherAt):
    """The last axis of the indices holds coordinates for the data's axes that follow the `batch_axes`."""

    batch_axes: int

    def gathered_shape(self, data: Sizes, indices: Sizes) -> Sizes:
        batch = self.batch_axes
        if indices and isinstance(indices[-1], Dim):
            raise UnsupportedModel("the last axis of its indices must have a fixed size")
        fits = 0 <= batch < len(indices) and all(map(may_equal, data[:batch], indices[:batch]))
        if not fits or (end := batch + known(indices[-1:])[0]) > len(data):
            raise InvalidArgument(f"indices {show(indices)} do not fit {show(data)} with {batch} batch axes")
        return indices[:-1] + data[end:]

    def indexing(self, data: Shape, indices: Shape) -> Indexing:
        return Indexing.of_slices(data, indices, self.batch_axes)

    def mixes_rows(self, node: Node, index: int) -> bool:
        data, indices = node.inputs
        if self.batch_axes:
            return data.shape[0] != indices.shape[0]
        return index == 0 or indices.rank == 1


class Scatter(Op):
    """(data, indices, updates) -> the data, with the updates in the places that `gather` would read.

    With a `kind`, each is combined with what is there, and the type must be one of `REDUCED_TYPES`.
    """

    gather: GatherAt
    kind: Reduction | None

    foldable = True

    def infer(self, inputs: Sequence[Node]) -> Type:
        data, _, updates = inputs
        dtype, shape = self.gather.infer(inputs[:2])
        check_operand("updates", updates, shape, dtype)
        return dtype, data.shape

    def mixes_rows(self, node: Node, index: int) -> bool:
        by_row = isinstance(self.gather, GatherElements) and self.gather.axis != 0
        return not by_row or any(x.shape[0] != node.shape[0] for x in node.inputs)

    def lower(self, node: Node) -> Planned:
        data, indices, _ = node.inputs
        indexing = self.gather.indexing(known(data.shape), known(indices.shape))
        options = {
            "scatters": True,
            "combines": bool(self.kind),
            "kind": self.kind or 0,
            "elements": product(node.shape),
        }
        return planned("indexing", node, indexing.fields(node.dtype, indices.dtype) | options, overwritable=[data])
