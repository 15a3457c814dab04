"""A float product with very few columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bytemill.binding import machine
from bytemill.binding.names import planner
from bytemill.binding.packed import Weights
from bytemill.binding.plan import Plan
from bytemill.graph.ir.lowering import Description, Task, kernel_name
from bytemill.graph.ir.nodes import FLOAT32, Node, Op, Type
from bytemill.graph.primitives.product import Product
from bytemill.graph.sizes.dims import known, product


@dataclass(frozen=True, eq=False)
class NarrowProduct(Op):
    """(x, weights [columns, depth], bias [columns]) -> x @ weights.T + bias, each sum in 16 partial sums."""

    def infer(self, inputs: Sequence[Node]) -> Type:
        columns, depth = known(inputs[1].shape)
        return Product(Weights(np.empty((columns, depth)))).infer(inputs)

    def mixes_rows(self, node: Node, index: int) -> bool:
        return index > 0 or node.rank == 1

    def lower(self, node: Node) -> Task:
        shape, (columns, depth) = known(node.shape), known(node.inputs[1].shape)
        sizes = (math.prod(shape[:-1]), depth, columns)
        plan = Plan(planner("narrow_product"), machine.native_isa(), *sizes, output_shape=shape, output_dtype=FLOAT32)
        return Task(plan, node.inputs)

    def describe(self, node: Node) -> Description:
        depth = node.inputs[1].shape[1]
        operations = 2 * depth * product(node.shape)
        counted = operations if isinstance(operations, int) else 0
        return Description(f"matmul from {depth}", kernel_name("narrow_product"), True, counted)
