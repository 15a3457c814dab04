"""The pools, and ReduceMean, which is a global pool over any axes."""

from typing import Literal

from bytemill.errors import UnsupportedModel
from bytemill.graph import build
from bytemill.graph.dims import known, product
from bytemill.graph.folding import make
from bytemill.graph.nodes import BYTE_TYPES, Node
from bytemill.graph.onnx_ops.convolution import spatial_input, window_of
from bytemill.graph.onnx_ops.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.pooling import Pool
from bytemill.graph.primitives.windows import Window


@operator("MaxPool", "AveragePool")
def pool(node: OnnxNode) -> Node:
    if node.output_count > 1:
        raise UnsupportedModel("the Indices output is not supported")
    kind: Literal["max", "average"] = "max" if node.op_type == "MaxPool" else "average"
    takes_bytes = kind == "max" and node.input().dtype in BYTE_TYPES
    x = spatial_input(node.input() if takes_bytes else node.real())
    window = window_of(node, x, known(node.required_sizes("kernel_shape")))
    op = Pool(kind, window, bool(node.attribute("count_include_pad", 0)))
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
def global_pool(node: OnnxNode) -> Node:
    x = node.real()
    axes = tuple(range(2, spatial_input(x).rank))
    return _reduce("max" if node.op_type == "GlobalMaxPool" else "average", x, axes)


@operator("ReduceMean")
def reduce_mean(node: OnnxNode) -> Node:
    x = node.real()
    axes = node.axes(x.rank, 1)
    if not x.rank or (not axes and node.attribute("noop_with_empty_axes", 0)):
        return x
    axes = axes or tuple(range(x.rank))
    mean = _reduce("average", x, axes)
    if node.attribute("keepdims", 1):
        return mean
    return build.reshape(mean, [size for axis, size in enumerate(x.shape) if axis not in axes])
