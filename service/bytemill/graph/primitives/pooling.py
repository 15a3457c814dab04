"""Max and average pooling, over windows and over runs of rows, and the indices that undo a max pool."""

from collections.abc import Sequence

from bytemill.binding.pools import Average, plan_pool, plan_sequence_pool, sequence_count
from bytemill.graph.ir.lowering import Listing, Planned, kernel_name, planned
from bytemill.graph.ir.nodes import FLOAT32, INT64, KeepsRows, MixesRows, Node, Type, check_operand
from bytemill.graph.primitives.windows import Window
from bytemill.graph.sizes.dims import Sizes, known, product


class Pool(KeepsRows):
    """Without `average`, the maximum of each window."""

    window: Window
    average: Average | None = None

    def infer(self, inputs: Sequence[Node]) -> Type:
        (x,) = inputs
        return x.dtype, self.window.output_shape(x.shape, x.shape[-1])

    def lower(self, node: Node) -> Planned:
        return Planned(plan_pool(self.window, self.average, known(node.inputs[0].shape), node.dtype), node.inputs)

    def describe(self, node: Node) -> Listing:
        name, (kernel, steps) = "average_pool" if self.average else "max_pool", self.window.words()
        return Listing(" ".join([name, kernel, *steps]), kernel_name(name), node.dtype.kind == "f")


class SequencePool(MixesRows):
    """(x, offsets) -> one row for each sequence, which is `pad_value` for an empty one."""

    mode: str
    pad_value: float = 0.0

    def infer(self, inputs: Sequence[Node]) -> Type:
        x, offsets = inputs
        return FLOAT32, (sequence_count(offsets.shape[0]), x.shape[1])

    def lower(self, node: Node) -> Planned:
        shape, (offsets,) = (known(x.shape) for x in node.inputs)
        return Planned(plan_sequence_pool(self.mode, self.pad_value, shape, offsets), node.inputs)

    def describe(self, node: Node) -> Listing:
        return Listing(f"sequence_pool {self.mode}", kernel_name("sequence_pool"), in_float=True)


class MaxIndices(MixesRows):
    """Where each window of a channels-last x has its maximum, as a position in all of x, channels-first and flat."""

    window: Window
    column_major: bool

    def infer(self, inputs: Sequence[Node]) -> Type:
        (x,) = inputs
        return INT64, self.window.output_shape(x.shape, x.shape[-1])

    def lower(self, node: Node) -> Planned:
        (batch, *sizes, channels), shape = known(node.inputs[0].shape), known(node.shape)
        windows = {"window": self.window.native(), "extents": self.window.extents(batch, sizes, shape[1:-1])}
        return planned("max_indices", node, windows | {"channels": channels, "column_major": self.column_major})


class Unpool(MixesRows):
    """(x, indices) -> zeros of `shape`, with each element of x at its index into the flattened result."""

    shape: Sizes

    def infer(self, inputs: Sequence[Node]) -> Type:
        x, indices = inputs
        check_operand("indices", indices, x.shape, INT64)
        return FLOAT32, self.shape

    def lower(self, node: Node) -> Planned:
        return planned("unpool", node, {"count": product(node.inputs[0].shape), "size": product(node.shape)})
