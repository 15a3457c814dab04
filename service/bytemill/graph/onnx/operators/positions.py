"""Operators whose result follows from each element's position: ranges, diagonals and one-hot rows."""

from bytemill.binding.plan import MAX_ELEMENTS
from bytemill.errors import InvalidArgument
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant
from bytemill.graph.ir.nodes import INT32, INT64, Node
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.sizes.dims import Dim, Size, exact_quotient, formula, show
from bytemill.graph.sizes.signs import never_negative


def _count_of_range(start: Size, limit: Size, delta: Size, is_float: bool) -> Size:
    if delta == 0:
        raise InvalidArgument("delta must not be 0")
    if is_float:
        count = formula("truncate", formula("ceil", formula("ratio", formula("difference", limit, start), delta)))
    elif isinstance(delta, Dim) and (whole := exact_quotient(limit - start, delta)) is not None:
        count = whole
    elif isinstance(delta, Dim):
        count = formula("floor_quotient", start - limit, delta) * -1
    else:
        count = ((limit - start if delta > 0 else start - limit) + abs(delta) - 1) // abs(delta)
    return count if never_negative(count) else formula("max", count, 0)


@operator("Range")
def number_range(node: OnnxNode) -> Node:
    start, limit, delta = (node.number(role, index) for index, role in enumerate(("start", "limit", "delta")))
    dtype = node.input().dtype
    y = build.cast(build.iota(_count_of_range(start, limit, delta, dtype.kind == "f")), dtype)
    y = y if delta == 1 else build.apply("mul", y, build.reshape(node.input(2), ()))
    return y if start == 0 else build.apply("add", y, build.reshape(node.input(0), ()))


def _diagonal_and_columns(x: Node, offset: Node) -> tuple[Node, Node]:
    """For each row of a matrix, the column of its element on diagonal `offset`; and the number of each column."""
    offset = build.apply("at_most", build.apply("at_least", offset, -MAX_ELEMENTS), MAX_ELEMENTS)  # so no sum wraps
    return build.apply("add", build.iota(x.shape[-2], 0, 2), offset), build.iota(x.shape[-1], 1, 2)


@operator("Trilu")
def triangle(node: OnnxNode) -> Node:
    x = node.input()
    if x.rank < 2:
        raise InvalidArgument(f"the input is {show(x.shape)}; it needs at least two axes")
    diagonal, columns = _diagonal_and_columns(x, build.reshape(node.optional(1) or constant(0, INT64), ()))
    low, high = (diagonal, columns) if node.attribute("upper", 1) else (columns, diagonal)
    return build.where(build.apply("less_equal", low, high), x, 0)


@operator("EyeLike")
def eye_like(node: OnnxNode) -> Node:
    x = node.input()
    if x.rank != 2:
        raise InvalidArgument(f"the input is {show(x.shape)}; it must have two axes")
    ones = build.apply("equal", *_diagonal_and_columns(x, constant(node.attribute("k", 0), INT64)))
    return build.cast(ones, node.dtype(x.dtype))


@operator("OneHot")
def one_hot(node: OnnxNode) -> Node:
    """An index outside the depth gives a row with no hot element."""
    indices, values, depth = node.input(0), node.input(2), node.number("depth", 1)
    depth = formula("truncate", depth) if node.input(1).dtype.kind == "f" else depth
    axis = node.axis(indices.rank + 1, default=-1)
    indices = build.reshape(build.cast(indices, INT64), (*indices.shape[:axis], 1, *indices.shape[axis:]))
    size = build.size_tensor(depth)
    if node.opset >= 11:
        indices = build.where(build.apply("less", indices, 0), build.apply("add", indices, size), indices)
    places = build.iota(depth, axis, indices.rank)
    if isinstance(depth, int) and depth < 2**31:  # in int32, the comparison and the choice are one pass
        indices = build.apply("at_most", build.apply("at_least", indices, -1), size)
        indices, places = build.cast(indices, INT32), build.cast(places, INT32)
    off, on = (build.pick(build.reshape(values, (2,)), 0, at) for at in (0, 1))
    return build.where(build.apply("equal", indices, places), on, off)
