"""Pooling over rows that indices pick from a table."""

import math
from collections.abc import Sequence

from bytemill.binding.bags import BagMode, Table, plan_bags
from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Listing, Planned, kernel_name
from bytemill.graph.ir.nodes import FLOAT32, Node, Op, Type
from bytemill.graph.sizes.dims import known, may_equal, show


class Bags(Op):
    """(table, int64 indices, offsets, weights) -> one float32 row for each bag.

    Without offsets, the bags lie along the last axis of the indices. The weights, which may be absent too, have the
    shape of the indices. `bm_bag_options` explains the fields.
    """

    mode: BagMode
    width: int
    bits: int
    has_offsets: bool
    wraps: bool = False
    pad_value: float = 0.0

    def infer(self, inputs: Sequence[Node]) -> Type:
        indices = inputs[1]
        for weights in inputs[2 + self.has_offsets :]:
            if not all(map(may_equal, weights.shape, indices.shape)):
                raise InvalidArgument(
                    f"weights has shape {show(weights.shape)}; it must have that of indices, {show(indices.shape)}"
                )
        if self.has_offsets and inputs[2].shape == (0,):
            raise InvalidArgument("offsets is empty; it must hold 0 and then the end of each bag")
        bags = (inputs[2].shape[0] - 1,) if self.has_offsets else indices.shape[:-1]
        return FLOAT32, (*bags, self.width)

    def mixes_rows(self, node: Node, index: int) -> bool:
        return index == 0 or self.has_offsets or node.rank == 1

    def lower(self, node: Node) -> Planned:
        table, indices = (known(x.shape) for x in node.inputs[:2])
        plan = plan_bags(
            Table(table[0], self.width, self.bits),
            self.mode,
            math.prod(indices),
            known(node.shape[:-1]),
            has_offsets=self.has_offsets,
            has_weights=len(node.inputs) > 2 + self.has_offsets,
            wraps=self.wraps,
            pad_value=self.pad_value,
        )
        return Planned(plan, node.inputs)

    def describe(self, node: Node) -> Listing:
        rows = f"{self.bits}-bit" if self.bits <= 8 else f"float{self.bits}"
        return Listing(f"embedding_bag {self.mode} of {rows} rows", kernel_name("embedding_bag"), self.bits > 8)
