"""Selecting elements by indices that a tensor holds."""

from collections.abc import Sequence

import numpy as np

from bytemill.binding.movement import plan_gather
from bytemill.binding.plan import on_cache_line
from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Description, Task
from bytemill.graph.ir.nodes import Node, Op, Source, Type
from bytemill.graph.sizes.dims import known
from bytemill.tensors import Array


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

    def mixes_rows(self, node: Node, index: int) -> bool:
        # The result's axis 0 is that of the indices if they replace the data's, and otherwise the data's.
        return self.axis == 0 if index == 0 else self.axis != 0

    def lower(self, node: Node) -> Task:
        x, indices = node.inputs
        return Task(plan_gather(known(x.shape), x.dtype, self.axis, known(indices.shape), indices.dtype), node.inputs)

    def describe(self, node: Node) -> Description:
        return Description("gather", "gather")


class HalfTable(Source):
    """A float16 constant that stays float16 at run time, where a `Constant` would be widened to twice the memory."""

    values: Array

    def infer(self, inputs: Sequence[Node]) -> Type:
        return self.values.dtype, self.values.shape

    def packed(self, node: Node) -> Op:
        return HalfTable(on_cache_line(self.values))

    @property
    def weight_bytes(self) -> int:
        return self.values.nbytes

    def lower(self, node: Node) -> Array:
        return self.values
