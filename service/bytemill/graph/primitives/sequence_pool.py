"""Pooling over runs of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Description, Task
from bytemill.graph.ir.nodes import Node, Type
from bytemill.graph.primitives.layer_op import LayerOp
from bytemill.graph.sizes.dims import known
from bytemill.layers.layer import Layer
from bytemill.layers.sequence_pool import SequencePool


@dataclass(frozen=True, eq=False)
class PackedSequencePool(LayerOp):
    """(x, offsets) -> one row for each sequence."""

    runs = (SequencePool,)

    @classmethod
    def of(cls, layer: Layer) -> Self:
        return cls(layer)

    def infer(self, inputs: Sequence[Node]) -> Type:
        x, offsets = inputs
        if offsets.shape == (0,):
            raise InvalidArgument("offsets is empty; it must hold 0 and then the end of each sequence")
        return self.layer.output.dtype, (offsets.shape[0] - 1, x.shape[1])

    def mixes_rows(self, node: Node, index: int) -> bool:
        return True

    def lower(self, node: Node) -> Task:
        return Task(self.layer.plan(*(known(x.shape) for x in node.inputs)), node.inputs)

    def describe(self, node: Node) -> Description:
        return Description(f"{self.layer.op} {self.layer.arguments['mode']}", self.layer.kernel_name, in_float=True)
