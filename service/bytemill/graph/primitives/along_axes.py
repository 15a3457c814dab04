"""Primitives that reduce, accumulate or search along axes. `build_reductions` makes most, for any dtype."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from bytemill.binding.names import NULL
from bytemill.binding.plan import NATIVE_DTYPES
from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Listing, Planned, kernel_name, planned
from bytemill.graph.ir.nodes import FLOAT32, FLOAT64, INT64, AlongAxis, AlongLastAxis, MixesRows, Node, Op, Order, Type
from bytemill.graph.primitives.maps import Fused
from bytemill.graph.sizes.dims import Size, product

Reduction = Literal["sum", "mean", "product", "max", "min"]

# The types that the kernels take.
REDUCED_TYPES = (FLOAT32, FLOAT64, INT64)


def _native_axis(x: Node, first: int, last: int) -> dict[str, Size]:
    """The `bm_axis` that runs over the axes from `first` to `last`."""
    outer, length, inner = map(product, (x.shape[:first], x.shape[first : last + 1], x.shape[last + 1 :]))
    return {"dtype": NATIVE_DTYPES[x.dtype], "outer": outer, "length": length, "inner": inner}


class Reduce(Op):
    """Reduces `axes`, which are in order, to size 1. By the time it runs, only axes of size 1 may lie between them.

    With a `source`, it reduces the result of that map, whose inputs it takes.
    """

    kind: Reduction
    axes: tuple[int, ...]
    source: Fused | None = None

    foldable = True

    def infer(self, inputs: Sequence[Node]) -> Type:
        dtype, shape = self.source.infer(inputs) if self.source else (inputs[0].dtype, inputs[0].shape)
        return dtype, tuple(1 if axis in self.axes else size for axis, size in enumerate(shape))

    def permuted(self, order: Order) -> Op:
        return replace(self, axes=tuple(sorted(map(order.index, self.axes))))

    def mixes_rows(self, node: Node, index: int) -> bool:
        return 0 in self.axes

    def lower(self, node: Node) -> Planned:
        x = Node(self.source, node.inputs) if self.source else node.inputs[0]
        native_map, read = self.source.native_map(x) if self.source else (NULL, [x])
        axis = _native_axis(x, self.axes[0], self.axes[-1])
        return planned("reduce", node, {"kind": self.kind, "axis": axis, "map": native_map}, read)

    def describe(self, node: Node) -> Listing:
        source = f" of {self.source.describe(Node(self.source, node.inputs)).action}" if self.source else ""
        return Listing(f"{self.kind}{source}", kernel_name("reduce"), node.dtype.kind == "f")


class Scan(AlongAxis):
    """The result so far at each place along an axis. If `exclusive`, it leaves out the element at that place."""

    kind: Reduction
    reverse: bool
    exclusive: bool

    foldable = True

    def infer(self, inputs: Sequence[Node]) -> Type:
        return inputs[0].dtype, inputs[0].shape

    def lower(self, node: Node) -> Planned:
        return planned("scan", node, self.attributes() | {"axis": _native_axis(node, self.axis, self.axis)})


class Top(AlongAxis):
    """The places of the best `count` elements along an axis, the best first. `bm_top_options` explains the flags."""

    count: Size
    largest: bool
    prefers_last: bool = False
    nan_wins: bool = False

    foldable = True

    def infer(self, inputs: Sequence[Node]) -> Type:
        shape = inputs[0].shape
        length = shape[self.axis]
        if isinstance(length, int) and isinstance(self.count, int) and self.count > length:
            raise InvalidArgument(f"cannot choose {self.count} from an axis of {length}")
        return INT64, (*shape[: self.axis], self.count, *shape[self.axis + 1 :])

    def lower(self, node: Node) -> Planned:
        return planned("top", node, self.attributes() | {"axis": _native_axis(node.inputs[0], self.axis, self.axis)})

    def describe(self, node: Node) -> Listing:
        return Listing(f"find {'largest' if self.largest else 'smallest'}", kernel_name("top"))


class Softmax(AlongLastAxis):
    logarithm: bool = False

    def lower(self, node: Node) -> Planned:
        return planned("softmax", node, self.attributes() | {"rows": product(node.shape[:-1]), "width": node.shape[-1]})

    def describe(self, node: Node) -> Listing:
        return Listing("log softmax" if self.logarithm else "softmax", kernel_name("softmax"), in_float=True)


class Extent(MixesRows):
    """The lowest and the highest of zero and all elements, NaN left out."""

    def infer(self, inputs: Sequence[Node]) -> Type:
        return FLOAT32, (2,)

    def lower(self, node: Node) -> Planned:
        return planned("extent", node, [product(node.inputs[0].shape)])
