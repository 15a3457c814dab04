"""Float32 primitives that combine the elements of an axis, and have no packed weights."""

from collections.abc import Sequence
from dataclasses import dataclass

from bytemill.binding.reductions import plan_extent, plan_matmul, plan_softmax
from bytemill.errors import InvalidArgument
from bytemill.graph.dims import known, may_equal, show
from bytemill.graph.lowering import Description, Task, kernel_name
from bytemill.graph.nodes import FLOAT32, Node, Op, Type


@dataclass(frozen=True, eq=False)
class Softmax(Op):
    """Over the last axis."""

    def infer(self, inputs: Sequence[Node]) -> Type:
        return FLOAT32, inputs[0].shape

    def mixes_rows(self, node: Node, index: int) -> bool:
        return node.rank == 1

    def lower(self, node: Node) -> Task:
        return Task(plan_softmax(known(node.shape)), node.inputs)

    def describe(self, node: Node) -> Description:
        return Description("softmax", kernel_name("softmax"), in_float=True)


@dataclass(frozen=True, eq=False)
class Extent(Op):
    """The lowest and the highest of zero and all elements, NaN left out."""

    def infer(self, inputs: Sequence[Node]) -> Type:
        return FLOAT32, (2,)

    def mixes_rows(self, node: Node, index: int) -> bool:
        return True

    def lower(self, node: Node) -> Task:
        return Task(plan_extent(known(node.inputs[0].shape)), node.inputs)

    def describe(self, node: Node) -> Description:
        return Description("extent", kernel_name("extent"), in_float=True)


@dataclass(frozen=True, eq=False)
class MatMul(Op):
    """[..., M, K] by [..., K, N], with equal leading axes."""

    def infer(self, inputs: Sequence[Node]) -> Type:
        a, b = inputs
        if not may_equal(a.shape[-1], b.shape[-2]):
            raise InvalidArgument(f"cannot multiply {show(a.shape)} by {show(b.shape)}")
        return FLOAT32, (*a.shape[:-1], b.shape[-1])

    def mixes_rows(self, node: Node, index: int) -> bool:
        return index == 1 and node.rank == 2  # the rows of a plain right matrix are summed over

    def lower(self, node: Node) -> Task:
        return Task(plan_matmul(*(known(x.shape) for x in node.inputs)), node.inputs)

    def describe(self, node: Node) -> Description:
        return Description("matmul", kernel_name("matmul"), in_float=True)
