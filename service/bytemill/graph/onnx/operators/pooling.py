"""The pools."""

from dataclasses import replace
from typing import Literal

from bytemill.binding.pools import Average
from bytemill.binding.window import WHOLE_AXIS
from bytemill.errors import InvalidArgument
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import make
from bytemill.graph.ir.nodes import BYTE_TYPES, FLOAT32, Node
from bytemill.graph.onnx.operators.convolution import spatial_input, window_of
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.pooling import MaxIndices, Pool, Unpool
from bytemill.graph.primitives.windows import Window
from bytemill.graph.sizes.dims import Sizes, formula, known, product, show


def _window(node: OnnxNode, x: Node) -> Window:
    return window_of(node, x.shape[1:-1], known(node.required_sizes("kernel_shape")))


@operator("AveragePool")
def average_pool(node: OnnxNode) -> Node:
    x = spatial_input(node.real())
    return build.channels_first(make(Pool(_window(node, x), Average(node.flag("count_include_pad"))), x))


@operator("MaxPool")
def max_pool(node: OnnxNode) -> list[Node]:
    x = spatial_input(node.input() if node.input().dtype in BYTE_TYPES else node.real())
    window = _window(node, x)
    results = [make(Pool(window), x)]
    if node.output_count > 1:
        results.append(make(MaxIndices(window, node.flag("storage_order")), build.cast(x, FLOAT32)))
    return list(map(build.channels_first, results))


@operator("MaxUnpool")
def max_unpool(node: OnnxNode) -> Node:
    x = node.real()
    rank, kernel = x.rank - 2, known(node.required_sizes("kernel_shape"))
    strides, pads = known(node.sizes("strides") or (1,) * rank), known(node.sizes("pads") or (0,) * 2 * rank)
    if not len(kernel) == len(strides) == rank or len(pads) != 2 * rank:
        raise InvalidArgument(f"kernel_shape, strides and pads do not fit an input of {show(x.shape)}")
    sizes = ((size - 1) * strides[i] + kernel[i] - pads[i] - pads[rank + i] for i, size in enumerate(x.shape[2:]))
    shape = node.sizes("output_shape", 2) or (*x.shape[:2], *sizes)
    if len(shape) != x.rank:
        raise InvalidArgument(f"output_shape is {show(shape)}; it must have {x.rank} sizes")
    return make(Unpool(shape), x, node.input(1))


def _padded_for_last_window(window: Window, shape: Sizes) -> Window:
    """The same windows without ceil_mode, so that an average divides each by the whole kernel's size."""
    rank, positions = len(window.kernel), window.output_shape(shape, 1)[1:-1]
    ends = ((n - 1) * window.strides[axis] + window.span(axis) - window.pads[axis] for axis, n in enumerate(positions))
    afters = (formula("max", end - size, 0) for end, size in zip(ends, shape[1:-1], strict=True))
    return replace(window, pads=(*window.pads[:rank], *afters), ceil_mode=False)


@operator("LpPool", "GlobalLpPool")
def lp_pool(node: OnnxNode) -> Node:
    x, p = node.real(), node.attribute("p", 2)
    if p < 1:
        raise InvalidArgument(f"p is {p}; it must be positive")
    powers = build.power(build.apply("at_least", x, build.apply("mul", x, -1)) if p % 2 else x, p)
    last = spatial_input(powers)
    if node.op_type == "GlobalLpPool":
        means, count = pool_axes("average", powers, tuple(range(2, x.rank))), product(x.shape[2:])
    else:
        window = _window(node, last)
        window = _padded_for_last_window(window, last.shape) if window.ceil_mode else window
        means, count = (
            build.channels_first(make(Pool(window, Average(count_padding=True)), last)),
            product(window.kernel),
        )
    return build.power(build.apply("mul", means, build.size_tensor(count, FLOAT32)), 1 / p)


def pool_axes(kind: Literal["max", "average"], x: Node, axes: tuple[int, ...]) -> Node:
    """Pool `axes` down to size 1. For an image's two axes the transposes cancel later."""
    batch = () if 0 in axes else (0,)
    channels = tuple(axis for axis in range(1, x.rank) if axis not in axes)
    groups = (batch, tuple(sorted(axes)), channels)
    order = sum(groups, ())
    sizes = [product(x.shape[axis] for axis in group) for group in groups]
    whole_axis = Window((WHOLE_AXIS,), (1,), (0, 0), (1,))
    pooled = make(
        Pool(whole_axis, Average() if kind == "average" else None), build.reshape(build.transpose(x, order), sizes)
    )
    kept = build.reshape(pooled, [1 if axis in axes else x.shape[axis] for axis in order])
    return build.transpose(kept, build.inverse(order))


@operator("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: OnnxNode) -> Node:
    x = node.real()
    axes = tuple(range(2, spatial_input(x).rank))
    return pool_axes("max" if node.op_type == "GlobalMaxPool" else "average", x, axes)
