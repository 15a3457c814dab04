"""Operators that reduce, accumulate or search along axes."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from bytemill.graph.builders import build
from bytemill.graph.builders.build_reductions import narrow, place_of_extreme, reduce, widen
from bytemill.graph.builders.folding import make
from bytemill.graph.ir.nodes import FLOAT32, FLOAT64, Node
from bytemill.graph.onnx.operators.arithmetic import magnitude
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator, positive_axis
from bytemill.graph.onnx.operators.pooling import pool_axes
from bytemill.graph.primitives.along_axes import Reduction, Scan, Top
from bytemill.graph.primitives.elementwise import Dequantize
from bytemill.graph.primitives.indexing import GatherElements
from bytemill.graph.sizes.dims import known

Reducer = Callable[[Node, Sequence[int]], Node]


def _mean(x: Node, axes: Sequence[int]) -> Node:
    """The mean over an image is a pool, which can stay in int8."""
    over_image = x.rank > 3 and sorted(axes) == list(range(2, x.rank))
    if axes and x.dtype == FLOAT32 and 0 not in x.shape and (over_image or isinstance(x.op, Dequantize)):
        return pool_axes("average", x, tuple(axes))
    return reduce("mean", x, axes)


def _sum_of_squares(x: Node, axes: Sequence[int]) -> Node:
    return reduce("sum", build.apply("mul", x, x), axes)


def _log_sum_exp(x: Node, axes: Sequence[int]) -> Node:
    highest = reduce("max", x, axes)
    shift = build.where(build.apply("less", build.apply("abs", highest), math.inf), highest, 0)
    total = reduce("sum", build.apply("exp", build.apply("sub", x, shift)), axes)
    return build.apply("add", build.apply("log", total), shift)


def _in_floats(reducer: Reducer) -> Reducer:
    return lambda x, axes: build.cast(reducer(x if x.dtype.kind == "f" else build.cast(x, FLOAT64), axes), x.dtype)


_REDUCERS: dict[str, Reducer] = {
    "ReduceSum": partial(reduce, "sum"),
    "ReduceProd": partial(reduce, "product"),
    "ReduceMax": partial(reduce, "max"),
    "ReduceMin": partial(reduce, "min"),
    "ReduceMean": _mean,
    "ReduceSumSquare": _sum_of_squares,
    "ReduceL1": lambda x, axes: reduce("sum", magnitude(x), axes),
    "ReduceL2": _in_floats(lambda x, axes: build.apply("sqrt", _sum_of_squares(x, axes))),
    "ReduceLogSum": _in_floats(lambda x, axes: build.apply("log", reduce("sum", x, axes))),
    "ReduceLogSumExp": _in_floats(_log_sum_exp),
}


def _with_kept_axes(node: OnnxNode, y: Node, axes: Sequence[int]) -> Node:
    if node.attribute("keepdims", 1):
        return y
    return build.reshape(y, [size for axis, size in enumerate(y.shape) if axis not in axes])


@operator(*_REDUCERS)
def reduction(node: OnnxNode) -> Node:
    x = node.input()
    axes = node.axes(x.rank, 1) or (() if node.attribute("noop_with_empty_axes", 0) else range(x.rank))
    return _with_kept_axes(node, _REDUCERS[node.op_type](x, axes), axes)


@operator("ArgMax", "ArgMin")
def arg_extreme(node: OnnxNode) -> Node:
    x = node.input()
    axis = node.axis(x.rank, default=0)
    place = place_of_extreme(x, axis, node.op_type == "ArgMax", node.flag("select_last_index"))
    return _with_kept_axes(node, place, [axis])


@operator("TopK")
def top_k(node: OnnxNode) -> list[Node]:
    """The results are always sorted, which `sorted=0` allows."""
    x = node.input()
    axis = node.axis(x.rank, default=-1)
    count = node.attribute("k", -1) if node.opset < 10 else node.size("k", 1)
    places = make(Top(axis, count, node.flag("largest", True)), widen(x, "max"))
    return [make(GatherElements(axis), x, places), places]


@operator("LogCumSumExp")
def cumulative_log_sum_exp(node: OnnxNode) -> Node:
    """Each prefix is summed by itself, from its own maximum. That is stable, and quadratic in the axis's length."""
    x = node.input()
    axis = node.axis(x.rank, default=0)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    ends, places = (build.iota(length, axis + i, x.rank + 1) for i in range(2))
    prefixes = build.where(
        build.apply("less_equal", places, ends), build.reshape(x, (*before, 1, length, *after)), -math.inf
    )
    return build.reshape(_log_sum_exp(prefixes, [axis + 1]), x.shape)


@operator("CumSum", "CumProd")
def cumulative(node: OnnxNode) -> Node:
    x, (axis,) = node.input(), known([node.size("axis", 1)])
    kind: Reduction = "sum" if node.op_type == "CumSum" else "product"
    op = Scan(positive_axis(axis, x.rank), kind, node.flag("reverse"), node.flag("exclusive"))
    return narrow(make(op, widen(x, kind)), kind, x.dtype)
