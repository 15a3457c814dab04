"""The product of two tensors, and what attention shares with it: matrices that are read and written in place."""

from abc import abstractmethod
from collections.abc import Sequence

from bytemill.binding.matrices import Matrices
from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Listing, Planned, kernel_name, planned
from bytemill.graph.ir.nodes import FLOAT32, INT32, Node, Op, Type
from bytemill.graph.ir.strided import Strided
from bytemill.graph.sizes.dims import Dim, Size, Sizes, depends_on, known, may_equal, product, show


class OnMatrices(Op):
    """An op on the last two axes of its operands, whose other axes broadcast.

    Each operand is its input, or else that input seen through its entry in `views`. The result is the node, or else
    the view `target` of a node that has `target_shape`.
    """

    views: tuple[Strided, ...] = ()
    target: Strided | None = None
    target_shape: Sizes = ()

    @abstractmethod
    def infer_result(self, shapes: Sequence[Sizes]) -> Type:
        """The result's dtype and shape, for operands of these shapes."""

    @abstractmethod
    def takes(self, index: int, row_stride: Size, column_stride: Size) -> bool:
        """Whether the kernel can read operand `index` with these strides."""

    def matrix_count(self, inputs: Sequence[Node]) -> int:
        """How many of the inputs, from the first on, are operands."""
        return len(inputs)

    def operands(self, inputs: Sequence[Node]) -> Sequence[Strided]:
        return self.views or [Strided.of(x.shape) for x in inputs[: self.matrix_count(inputs)]]

    def infer(self, inputs: Sequence[Node]) -> Type:
        dtype, shape = self.infer_result([x.shape for x in self.views or inputs[: self.matrix_count(inputs)]])
        return dtype, self.target_shape if self.target else shape

    def mixes_rows(self, node: Node, index: int) -> bool:
        result, operands = self.target or Strided.of(node.shape), self.operands(node.inputs)
        rows = node.shape[0]
        if isinstance(rows, Dim) and any(depends_on(size, rows) for x in operands for size in _within_a_row(x)):
            return True
        # Where there is only one matrix, the rows of the first operand are those of the result.
        keeps_rows = len(result.axes) > 2 or index == 0
        source = node.inputs[index].shape
        return not (
            keeps_rows and source[:1] == (rows,) and _by_row(operands[index], source) and _by_row(result, node.shape)
        )

    def matrices(self, node: Node) -> tuple[list[Matrices], Matrices]:
        """The operands and the result, as kernels take them."""
        result = self.target or Strided.of(node.shape)
        batch = result.shape[:-2]
        return [_matrices(view, batch) for view in self.operands(node.inputs)], _matrices(result, batch)


def _by_row(view: Strided, shape: Sizes) -> bool:
    """Whether the view's outermost loop runs over axis 0 of the tensor."""
    return view.axes[0][:1] == ((shape[0], product(shape[1:])),)


def _within_a_row(view: Strided) -> list[Size]:
    inner = (*view.axes[0][1:], *(loop for axis in view.axes[1:] for loop in axis))
    return [view.offset, *(size for loop in inner for size in loop)]


def _matrices(view: Strided, batch: Sizes) -> Matrices:
    loops: list[tuple[int, int]] = []
    for axis, size, wanted in zip(view.axes, view.shape, batch, strict=False):
        loops += [(count, stride) for count, stride in map(known, axis if size == wanted else [(wanted, 0)])]
    (rows, row_stride), (columns, column_stride) = (known(axis[0]) if axis else (1, 1) for axis in view.axes[-2:])
    return Matrices(loops, known([view.offset])[0], rows, columns, row_stride, column_stride)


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

    def lower(self, node: Node) -> Planned:
        (a, b), y = self.matrices(node)
        sizes = {"count": y.count, "rows": y.rows, "depth": a.columns, "columns": y.columns}
        layouts = {"a": a.fields(), "b": b.fields(), "y": y.fields(), "as_integers": self.as_integers}
        return planned("matmul", node, sizes | layouts)

    def describe(self, node: Node) -> Listing:
        return Listing("matmul", kernel_name("matmul"), in_float=True)
