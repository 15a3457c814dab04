"""The indices of a max pool's values, and the unpooling that uses them. They count through the whole batch."""

from collections.abc import Sequence

from bytemill.graph.ir.lowering import Description, Task, planned
from bytemill.graph.ir.nodes import FLOAT32, INT64, MixesRows, Node, Type, check_operand
from bytemill.graph.primitives.windows import Window
from bytemill.graph.sizes.dims import Sizes, known, product


class MaxIndices(MixesRows):
    """Where each window of a channels-last x has its maximum, as a position in the flattened channels-first x."""

    window: Window
    column_major: bool

    def infer(self, inputs: Sequence[Node]) -> Type:
        (x,) = inputs
        return INT64, self.window.output_shape(x.shape, x.shape[-1])

    def lower(self, node: Node) -> Task:
        (batch, *sizes, channels), shape = known(node.inputs[0].shape), known(node.shape)
        arguments = (self.window.native(), self.window.extents(batch, sizes, shape[1:-1]), channels, self.column_major)
        return planned("max_indices", node, *arguments)

    def describe(self, node: Node) -> Description:
        kernel, steps = self.window.words()
        return Description(" ".join(["max indices", kernel, *steps]), "max_indices")


class Unpool(MixesRows):
    """(x, indices) -> zeros of `shape`, with each element of x at its index into the flattened result."""

    shape: Sizes

    def infer(self, inputs: Sequence[Node]) -> Type:
        x, indices = inputs
        check_operand("indices", indices, x.shape, INT64)
        return FLOAT32, self.shape

    def lower(self, node: Node) -> Task:
        return planned("unpool", node, product(node.inputs[0].shape), product(node.shape))

    def describe(self, node: Node) -> Description:
        return Description("unpool", "unpool")
