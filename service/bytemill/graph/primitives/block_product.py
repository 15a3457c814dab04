"""The product with weights of 2, 4 or 8 bits, which stay that small in memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bytemill.binding.matrices import PANEL_WIDTH, plan_block_product
from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Description, Task, kernel_name
from bytemill.graph.ir.nodes import FLOAT32, Node, Op, Type
from bytemill.graph.sizes.dims import known, may_equal, product, show
from bytemill.tensors import Array


def in_panels(columns: Array) -> Array:
    """From a row for each column of the weights to [panel, that row, column within the panel]."""
    padded = np.pad(columns, ((0, -len(columns) % PANEL_WIDTH), (0, 0)))
    return padded.reshape(-1, PANEL_WIDTH, columns.shape[1]).transpose(0, 2, 1)


@dataclass(frozen=True, eq=False)
class BlockProduct(Op):
    """(x, integers, scales and zero points) -> x @ ((integers - zero point) * scale), in float32.

    Each `block` of weights along the depth has its own scale and zero point. The last two inputs are `in_panels`.
    """

    depth: int
    outputs: int
    bits: int
    block: int

    def infer(self, inputs: Sequence[Node]) -> Type:
        x = inputs[0]
        if not x.rank or not may_equal(x.shape[-1], self.depth):
            raise InvalidArgument(f"cannot multiply {show(x.shape)} by [{self.depth}, {self.outputs}]")
        return FLOAT32, (*x.shape[:-1], self.outputs)

    def mixes_rows(self, node: Node, index: int) -> bool:
        return index > 0 or node.rank == 1

    def lower(self, node: Node) -> Task:
        return Task(
            plan_block_product(known(node.shape[:-1]), self.depth, self.outputs, self.bits, self.block), node.inputs
        )

    def describe(self, node: Node) -> Description:
        results = product(node.shape)
        operations = 2 * self.depth * results if isinstance(results, int) else 0
        return Description(
            f"matmul from {self.depth}, {self.bits}-bit weights", kernel_name("matmul"), True, operations
        )
