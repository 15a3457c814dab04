"""The pools, and ReduceMean, which is a global pool over any axes."""

from typing import Literal

from bytemill.errors import UnsupportedModel
from bytemill.graph import build
from bytemill.graph.dims import product
from bytemill.graph.folding import make
from bytemill.graph.nodes import BYTE_TYPES, Node
from bytemill.graph.operators.call import Call, operator
from bytemill.graph.operators.convolution import spatial_input, window_of
from bytemill.graph.ops.movement import known
from bytemill.graph.ops.windows import Pool, Window


@operator("MaxPool", "AveragePool")
def pool(call: Call) -> Node:
    if call.output_count > 1:
        raise UnsupportedModel("the Indices output is not supported")
    kind: Literal["max", "average"] = "max" if call.op_type == "MaxPool" else "average"
    takes_bytes = kind == "max" and call.input().dtype in BYTE_TYPES
    x = spatial_input(call.input() if takes_bytes else call.real())
    window = window_of(call, x, known(call.required_sizes("kernel_shape")))
    op = Pool(kind, window, bool(call.attribute("count_include_pad", 0)))
    return build.channels_first(make(op, x))


def _reduce(kind: Literal["max", "average"], x: Node, axes: tuple[int, ...]) -> Node:
    """Pool `axes` down to size 1. For an image's two axes the transposes cancel later."""
    batch = () if 0 in axes else (0,)
    channels = tuple(axis for axis in range(1, x.rank) if axis not in axes)
    groups = (batch, tuple(sorted(axes)), channels)
    order = sum(groups, ())
    sizes = [product(x.shape[axis] for axis in group) for group in groups]
    whole_axis = Window((-1,), (1,), (0, 0), (1,))
    pooled = make(Pool(kind, whole_axis), build.reshape(build.transpose(x, order), sizes))
    kept = build.reshape(pooled, [1 if axis in axes else x.shape[axis] for axis in order])
    return build.transpose(kept, build.inverse(order))


@operator("GlobalAveragePool", "GlobalMaxPool")
def global_pool(call: Call) -> Node:
    x = call.real()
    axes = tuple(range(2, spatial_input(x).rank))
    return _reduce("max" if call.op_type == "GlobalMaxPool" else "average", x, axes)


@operator("ReduceMean")
def reduce_mean(call: Call) -> Node:
    x = call.real()
    axes = call.axes(x.rank, 1)
    if not x.rank or (not axes and call.attribute("noop_with_empty_axes", 0)):
        return x
    axes = axes or tuple(range(x.rank))
    mean = _reduce("average", x, axes)
    if call.attribute("keepdims", 1):
        return mean
    return build.reshape(mean, [size for axis, size in enumerate(x.shape) if axis not in axes])
