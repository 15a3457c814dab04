"""Steps with several outputs.

A node is one tensor, so such a step's node is a block of bytes in which its results lie end to end, each on a cache
line of its own. A `Part` is one of those results. It costs no copy, unless it is an output of the model.
"""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from bytemill.binding.plan import ALIGNMENT
from bytemill.graph.ir.lowering import Alias
from bytemill.graph.ir.nodes import KeepsRows, Node, Op, Type, check_shape
from bytemill.graph.sizes.dims import Sizes, known, product


class Bundle(Op):
    """The base of a primitive with several outputs. Its plan writes result `i` at `offsets(...)[i]` of its output."""

    @abstractmethod
    def infer_parts(self, inputs: Sequence[Node]) -> Sequence[Type]:
        """Each result's dtype and shape. Raises InvalidArgument if the inputs do not fit."""

    def offsets(self, inputs: Sequence[Node]) -> Sizes:
        """The byte at which each result starts, and then the size of the block."""
        types = self.infer_parts(inputs)
        for _, shape in types:
            check_shape(shape)
        lines = ((product(shape) * dtype.itemsize + ALIGNMENT - 1) // ALIGNMENT for dtype, shape in types)
        return (0, *accumulate(count * ALIGNMENT for count in lines))

    def infer(self, inputs: Sequence[Node]) -> Type:
        return np.dtype(np.uint8), self.offsets(inputs)[-1:]


class Part(KeepsRows):
    """One result of a `Bundle`."""

    index: int

    def infer(self, inputs: Sequence[Node]) -> Type:
        (block,) = inputs
        assert isinstance(block.op, Bundle)
        return block.op.infer_parts(block.inputs)[self.index]

    def lower(self, node: Node) -> Alias:
        (block,) = node.inputs
        assert isinstance(block.op, Bundle)
        return Alias(known(block.op.offsets(block.inputs))[self.index])

    def describe(self, node: Node) -> None:
        return None
