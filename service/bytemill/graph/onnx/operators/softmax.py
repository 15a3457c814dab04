"""Softmax and its relatives, each in both of its meanings."""

from bytemill.graph.builders import build, build_reductions
from bytemill.graph.ir.nodes import FLOAT32, Node
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.along_axes import Softmax
from bytemill.graph.sizes.dims import product


def _softmax(x: Node, axis: int) -> Node:
    if x.dtype != FLOAT32:
        powers = build.apply("exp", build.apply("sub", x, build_reductions.reduce("max", x, [axis])))
        return build.apply("div", powers, build_reductions.reduce("sum", powers, [axis]))
    return build.along_last_axis(Softmax(), x, axis)


def log_softmax_along(x: Node, axis: int) -> Node:
    """The highest element's term, which is 1, is kept out of the sum, so that a result near zero keeps its digits."""
    if x.dtype == FLOAT32:
        return build.along_last_axis(Softmax(logarithm=True), x, axis)
    highest = build_reductions.reduce("max", x, [axis])

    def gap() -> Node:  # a node for each user, so that each pass computes it as it goes and none writes it out
        return build.apply("sub", x, highest)

    lower = build.where(build.apply("less", x, highest), build.apply("exp", gap()), 0)
    ties = build_reductions.reduce("sum", build.cast(build.apply("equal", x, highest), x.dtype), [axis])
    rest = build.apply("add", build.apply("sub", ties, 1), build_reductions.reduce("sum", lower, [axis]))
    return build.apply("sub", gap(), build.apply("log1p", rest))


def _hardmax(x: Node, axis: int) -> Node:
    place = build_reductions.place_of_extreme(x, axis, largest=True)
    return build.cast(build.apply("equal", build.iota(x.shape[axis], axis, x.rank), place), x.dtype)


_FUNCTIONS = {"Softmax": _softmax, "LogSoftmax": log_softmax_along, "Hardmax": _hardmax}


@operator(*_FUNCTIONS)
def softmax(node: OnnxNode) -> Node:
    x, function = node.input(), _FUNCTIONS[node.op_type]
    if node.opset >= 13:
        return function(x, node.axis(x.rank, default=-1))
    axis = node.axis(x.rank, default=1)  # over every axis from this one on
    return build.reshape(function(build.reshape(x, (*x.shape[:axis], product(x.shape[axis:]))), axis), x.shape)
