"""Det, by Gaussian elimination with partial pivoting, written out for a matrix of fixed size."""

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.build_reductions import place_of_extreme
from bytemill.graph.builders.folding import constant, make
from bytemill.graph.ir.nodes import Node
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.indexing import GatherElements
from bytemill.graph.sizes.dims import show

MAX_SIZE = 256


@operator("Det")
def determinant(node: OnnxNode) -> Node:
    x = node.input()
    if x.rank < 2 or x.dtype.kind != "f":
        raise InvalidArgument(f"the input is {x.dtype} {show(x.shape)}; it must hold matrices of floats")
    batch, (size, columns), down, across = x.shape[:-2], x.shape[-2:], x.rank - 2, x.rank - 1
    if not isinstance(size, int) or size != columns or size > MAX_SIZE:
        raise UnsupportedModel(
            f"its matrices are {show(x.shape[-2:])}; they must be square, of a fixed size up to {MAX_SIZE}"
        )
    result = build.expand(constant(1, x.dtype), (*batch, 1, 1))
    for left in range(size, 0, -1):
        best = place_of_extreme(build.apply("abs", build.slice_axis(x, across, 0, 1)), down, largest=True)
        rows = build.iota(left, down, x.rank)
        order = build.where(build.apply("equal", rows, 0), best, build.where(build.apply("equal", rows, best), 0, rows))
        x = make(GatherElements(down), x, build.expand(order, x.shape))
        top, rest = build.slice_axis(x, down, 0, 1), build.slice_axis(x, down, 1, left)
        pivot = build.slice_axis(top, across, 0, 1)
        result = build.apply(
            "mul", result, build.where(build.apply("equal", best, 0), pivot, build.apply("mul", pivot, -1))
        )
        # Below a pivot of zero there are only zeros.
        factors = build.apply(
            "div", build.slice_axis(rest, across, 0, 1), build.where(build.apply("equal", pivot, 0), 1, pivot)
        )
        x = build.slice_axis(build.apply("sub", rest, build.apply("mul", factors, top)), across, 1, left)
    return build.reshape(result, batch)
