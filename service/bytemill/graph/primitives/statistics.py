"""The statistics that normalize a channels-last float32 image. A map applies them, along with whatever follows."""

import math
from collections.abc import Sequence

from bytemill.binding import machine
from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Listing, Planned, kernel_name, planned
from bytemill.graph.ir.nodes import FLOAT32, KeepsRows, Node, Op, Type
from bytemill.graph.sizes.dims import known


class Moments(KeepsRows):
    """[batch, ..., channels] -> [batch, 2, channels]: the mean, then the variance, of each channel's group.

    With `groups` None, each channel is a group.
    """

    groups: int | None = None

    def infer(self, inputs: Sequence[Node]) -> Type:
        batch, *_, channels = inputs[0].shape
        if self.groups and isinstance(channels, int) and channels % self.groups:
            raise InvalidArgument(f"{channels} channels do not divide into {self.groups} groups")
        return FLOAT32, (batch, 2, channels)

    def lower(self, node: Node) -> Planned:
        batch, *sizes, channels = known(node.inputs[0].shape)
        arguments = (machine.native_isa(), batch, math.prod(sizes), channels, self.groups or channels)
        return planned("moments", node, *arguments)

    def describe(self, node: Node) -> Listing:
        return Listing("moments", kernel_name("statistics"), in_float=True)


class NearbySquares(Op):
    """For each element, the sum of the squares from `before` it to `after` it along the last axis."""

    before: int
    after: int

    def infer(self, inputs: Sequence[Node]) -> Type:
        return FLOAT32, inputs[0].shape

    def mixes_rows(self, node: Node, index: int) -> bool:
        return node.rank == 1

    def lower(self, node: Node) -> Planned:
        shape = known(node.shape)
        arguments = (machine.native_isa(), math.prod(shape[:-1]), shape[-1], self.before, self.after)
        return planned("nearby_squares", node, *arguments)

    def describe(self, node: Node) -> Listing:
        return Listing("nearby squares", kernel_name("statistics"), in_float=True)
