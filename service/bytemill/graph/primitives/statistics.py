"""The statistics that normalize a channels-last float32 image. A map applies them, along with whatever follows."""

import math
from collections.abc import Sequence

from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Planned, planned
from bytemill.graph.ir.nodes import FLOAT32, AlongLastAxis, KeepsRows, Node, Type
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
        options = {"batch": batch, "pixels": math.prod(sizes), "channels": channels, "groups": self.groups or channels}
        return planned("moments", node, options)


class NearbySquares(AlongLastAxis):
    """For each element, the sum of the squares from `before` it to `after` it along the last axis."""

    before: int
    after: int

    def lower(self, node: Node) -> Planned:
        *sizes, channels = known(node.shape)
        return planned("nearby_squares", node, self.attributes() | {"pixels": math.prod(sizes), "channels": channels})
