"""Operators whose results have a size that depends on their inputs' values."""

from bytemill.errors import InvalidArgument
from bytemill.graph.builders import build
from bytemill.graph.builders.build_reductions import widen
from bytemill.graph.builders.folding import constant, make
from bytemill.graph.ir.nodes import BOOL, FLOAT32, FLOAT64, Node
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.indexing import Gather
from bytemill.graph.primitives.movement import Expand
from bytemill.graph.primitives.selections import CountTrue, GroupRows, ListTrue, Suppress
from bytemill.graph.sizes.dims import product, show


def _places_of(node: OnnxNode, x: Node) -> Node:
    """The coordinates of the elements that are not zero, as [rank, count]."""
    # Exporters for opsets without Range write it as the NonZero of so many ones.
    if isinstance(x.op, Expand) and x.rank == 1 and build.scalar_of(x.inputs[0]):
        return build.iota(x.shape[0], 1, 2)
    mask = build.cast(x, BOOL)
    return make(ListTrue(node.decisions.count_in(make(CountTrue(), mask))), mask)


def _first_of(x: Node) -> Node:
    return build.reshape(build.slice_axis(build.flat(x), 0, 0, 1), (1,))


@operator("NonZero")
def non_zero(node: OnnxNode) -> Node:
    x = node.input()
    return _places_of(node, x if x.rank else build.flat(x))


@operator("Compress")
def compress(node: OnnxNode) -> Node:
    x, condition = node.input(0), node.input(1)
    if condition.dtype != BOOL or condition.rank != 1:
        raise InvalidArgument(f"the condition is {condition.dtype} {show(condition.shape)}; it must be a list of bool")
    x = x if "axis" in node.attributes else build.flat(x)
    return make(Gather(node.axis(x.rank, default=0)), x, build.flat(_places_of(node, condition)))


@operator("NonMaxSuppression")
def non_max_suppression(node: OnnxNode) -> Node:
    most = node.size("max_output_boxes_per_class", 2) if node.optional(2) else 0
    thresholds = [node.real(3) if node.optional(3) else constant(0, FLOAT32)]
    thresholds += [node.real(4)] if node.optional(4) else []
    op = Suppress(most, by_centre=node.flag("center_point_box"))
    rows = make(op, node.real(0), node.real(1), *(build.reshape(x, ()) for x in thresholds))
    count = node.decisions.count_in(_first_of(rows))
    return build.reshape(build.slice_axis(rows, 0, 1, 1 + count), (count, 3))


@operator("Unique")
def unique(node: OnnxNode) -> list[Node]:
    x = node.input() if "axis" in node.attributes else build.flat(node.input())
    axis = node.axis(x.rank, default=0)
    rows = build.moved(x, axis, 0)
    length = x.shape[axis]
    keys = build.cast(rows, FLOAT64) if x.dtype.kind == "f" or x.dtype.itemsize <= 2 else widen(rows, "max")
    keys = build.reshape(keys, (length, product(rows.shape[1:])))
    lists = make(GroupRows(node.flag("sorted", True)), keys)
    count = node.decisions.count_in(_first_of(lists))
    firsts, groups, sizes = (
        build.reshape(build.slice_axis(lists, 0, 1 + part * length, 1 + part * length + size), (size,))
        for part, size in enumerate((count, length, count))
    )
    return [make(Gather(axis), x, firsts), firsts, groups, sizes]
