"""Operators that gather and scatter with indices of its own for each position."""

from bytemill.errors import InvalidArgument
from bytemill.graph.builders import build
from bytemill.graph.builders.build_reductions import narrow, widen
from bytemill.graph.builders.folding import constant, make
from bytemill.graph.ir.nodes import INT64, Node
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.along_axes import Reduction
from bytemill.graph.primitives.indexing import GatherAt, GatherElements, GatherSlices, Scatter
from bytemill.graph.sizes.dims import may_match, show

_REDUCTIONS: dict[str, Reduction] = {"add": "sum", "mul": "product", "max": "max", "min": "min", "mean": "mean"}


def _addressing(node: OnnxNode) -> GatherAt:
    if node.op_type.endswith("ND"):
        return GatherSlices(node.attribute("batch_dims", 0))
    return GatherElements(node.axis(node.input().rank, default=0))


@operator("GatherElements", "GatherND")
def gather(node: OnnxNode) -> Node:
    return make(_addressing(node), node.input(0), node.input(1))


@operator("Scatter", "ScatterElements", "ScatterND")
def scatter(node: OnnxNode) -> Node:
    data, indices, updates = map(node.input, range(3))
    name = node.choice("reduction", ("none", *_REDUCTIONS))
    if name == "none":
        return make(Scatter(_addressing(node), None), data, indices, updates)
    kind = _REDUCTIONS[name]
    op, start = Scatter(_addressing(node), "sum" if kind == "mean" else kind), widen(data, kind)
    y = make(op, start, indices, widen(updates, kind))
    if kind == "mean":
        ones = (build.expand(constant(1, y.dtype), x.shape) for x in (data, updates))
        counts = make(op, next(ones), indices, next(ones))
        y = y if y.dtype.kind == "f" else build.apply("sub", y, build.apply("mod", y, counts))  # integers round down
        y = build.apply("div", y, counts)
    return narrow(y, kind, data.dtype)


def _along(values: Node, axis: int, x: Node, role: str) -> Node:
    """One int64 for each position on an axis of `x`, shaped to broadcast against it."""
    if not may_match(values.shape, [x.shape[axis]]) or values.dtype.kind != "i":
        raise InvalidArgument(
            f"{role} is {values.dtype} {show(values.shape)}; it must be integers {show([x.shape[axis]])}"
        )
    return build.reshape(build.cast(values, INT64), [size if i == axis else 1 for i, size in enumerate(x.shape)])


@operator("ReverseSequence")
def reverse_sequence(node: OnnxNode) -> Node:
    x, time, batch = node.input(), node.attribute("time_axis", 0), node.attribute("batch_axis", 1)
    if x.rank < 2 or {time, batch} != {0, 1}:
        raise InvalidArgument("time_axis and batch_axis must be the first two axes of the input")
    lengths, steps = _along(node.input(1), batch, x, "sequence_lens"), build.iota(x.shape[time], time, x.rank)
    mirrored = build.apply("sub", build.apply("sub", lengths, 1), steps)
    sources = build.where(build.apply("less", steps, lengths), mirrored, steps)
    # A length past the end already gives an index that the gather refuses. So must a negative one.
    past_end = build.apply("sub", lengths, build.element_count(x, [time]))
    sources = build.where(build.apply("less", lengths, 0), past_end, sources)
    return make(GatherElements(time), x, build.expand(sources, x.shape))


@operator("TensorScatter")
def tensor_scatter(node: OnnxNode) -> Node:
    cache, update, mode = node.input(0), node.input(1), node.attribute("mode", "linear")
    axis = node.axis(cache.rank, default=-2)
    if axis == 0 or update.rank != cache.rank or mode not in ("linear", "circular"):
        raise InvalidArgument("it needs an axis after the batch, an update of the cache's rank, and a known mode")
    places = build.iota(update.shape[axis], axis, update.rank)
    if starts := node.optional(2):
        places = build.apply("add", places, _along(starts, 0, update, "write_indices"))
    if mode == "circular":
        places = build.apply("mod", places, build.element_count(cache, [axis]))
    return make(Scatter(GatherElements(axis), None), cache, build.expand(places, update.shape), update)
