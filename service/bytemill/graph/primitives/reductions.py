"""Float32 primitives that combine the elements of an axis, and have no packed weights."""

from collections.abc import Sequence

from bytemill.binding import machine
from bytemill.binding.matrices import plan_matmul
from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Description, Task, kernel_name, planned
from bytemill.graph.ir.nodes import FLOAT32, INT32, MixesRows, Node, Op, Type
from bytemill.graph.primitives.on_matrices import OnMatrices
from bytemill.graph.sizes.dims import Size, Sizes, known, may_equal, product, show


class Softmax(Op):
    """Over the last axis."""

    logarithm: bool = False

    def infer(self, inputs: Sequence[Node]) -> Type:
        return FLOAT32, inputs[0].shape

    def mixes_rows(self, node: Node, index: int) -> bool:
        return node.rank == 1

    def lower(self, node: Node) -> Task:
        return planned("softmax", node, machine.native_isa(), product(node.shape[:-1]), node.shape[-1], self.logarithm)

    def describe(self, node: Node) -> Description:
        return Description("log softmax" if self.logarithm else "softmax", kernel_name("softmax"), in_float=True)


class Extent(MixesRows):
    """The lowest and the highest of zero and all elements, NaN left out."""

    def infer(self, inputs: Sequence[Node]) -> Type:
        return FLOAT32, (2,)

    def lower(self, node: Node) -> Task:
        return planned("extent", node, machine.native_isa(), product(node.inputs[0].shape))

    def describe(self, node: Node) -> Description:
        return Description("extent", kernel_name("extent"), in_float=True)


class MatMul(OnMatrices):
    """[..., M, K] by [..., K, N], with equal leading axes.

    With `as_integers`, the operands hold whole numbers within +-255, and the result is their exact product in int32.
    """

    as_integers: bool = False

    def infer_result(self, shapes: Sequence[Sizes]) -> Type:
        a, b = shapes
        if len(a) != len(b) or not all(map(may_equal, (*a[:-2], a[-1]), b[:-1])):
            raise InvalidArgument(f"cannot multiply {show(a)} by {show(b)}")
        return INT32 if self.as_integers else FLOAT32, (*a[:-1], b[-1])

    def takes(self, index: int, row_stride: Size, column_stride: Size) -> bool:
        return index == 0 or 1 in (row_stride, column_stride)

    def lower(self, node: Node) -> Task:
        (a, b), y = self.matrices(node)
        return Task(plan_matmul(a, b, y, known(node.shape), self.as_integers), node.inputs)

    def describe(self, node: Node) -> Description:
        return Description("matmul", kernel_name("matmul"), in_float=True)
