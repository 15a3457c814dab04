"""Conv, and what it shares with the pools and the quantized convolutions."""

import numpy as np

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph import build
from bytemill.graph.dims import Size, Sizes, formula, known, show
from bytemill.graph.folding import is_constant, make, value_of
from bytemill.graph.nodes import Constant, Node
from bytemill.graph.onnx_ops.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.convolution import Conv, Weights
from bytemill.graph.primitives.windows import Window


def weights_of(node: Node, role: str = "weights") -> Weights:
    """A constant whose axis 0 is the output channels, still in integers where it can be."""
    if not is_constant(node):
        raise UnsupportedModel(f"its {role} must be constant")
    if not node.rank or 0 in node.shape:
        raise InvalidArgument(f"its {role} cannot have the shape {show(node.shape)}")
    if isinstance(node.op, Constant):
        return Weights(node.op.values)
    values, *parameters = map(value_of, node.inputs)
    if values.shape != node.shape or any(x.size != len(np.atleast_1d(x)) for x in parameters):
        return Weights(value_of(node))
    scale, zero_point = (np.broadcast_to(x.ravel(), len(values)) for x in parameters)
    return Weights(values, scale, zero_point)


def window_of(node: OnnxNode, x: Node, kernel: tuple[int, ...]) -> Window:
    """The window that a node's attributes describe, over the channels-last x."""
    rank = len(kernel)
    if rank > 3:
        raise UnsupportedModel(f"it has {rank} spatial axes; at most 3 are supported")
    if x.rank != rank + 2 or not rank:
        raise InvalidArgument(f"a kernel of {show(kernel)} does not fit an input of {x.rank} axes")

    def listed(name: str, count: int, least: int, default: tuple[int, ...]) -> tuple[int, ...]:
        values = known(node.sizes(name) or default)
        if len(values) != count or not all(least <= value < 2**31 for value in values):
            raise InvalidArgument(f"{name} is {show(values)}, not {count} sizes of {least} or more")
        return values

    if listed("kernel_shape", rank, 1, kernel) != kernel:
        raise InvalidArgument(f"kernel_shape contradicts the weights' kernel of {show(kernel)}")
    strides, dilations = (listed(name, rank, 1, (1,) * rank) for name in ("strides", "dilations"))
    auto_pad = node.attribute("auto_pad", "NOTSET")
    if auto_pad in ("NOTSET", ""):
        pads = listed("pads", 2 * rank, 0, (0,) * 2 * rank)
        return Window(kernel, strides, pads, dilations, bool(node.attribute("ceil_mode", 0)))
    axes = zip(x.shape[1:-1], kernel, strides, dilations, strict=True)
    totals = [_same_padding(*axis) for axis in axes]
    return Window(kernel, strides, _split_padding(auto_pad, totals), dilations)


def _same_padding(size: Size, kernel: int, stride: int, dilation: int) -> Size:
    in_last_stride = 1 if stride == 1 else formula("remainder", size - 1, stride) + 1
    return formula("max", (kernel - 1) * dilation + 1 - in_last_stride, 0)


def _split_padding(auto_pad: str, totals: list[Size]) -> Sizes:
    smaller = tuple(total // 2 for total in totals)
    larger = tuple((total + 1) // 2 for total in totals)
    splits: dict[str, Sizes] = {
        "SAME_UPPER": smaller + larger,
        "SAME_LOWER": larger + smaller,
        "VALID": (0,) * 2 * len(totals),
    }
    if auto_pad not in splits:
        raise InvalidArgument(f"auto_pad is {auto_pad!r:.40}; it must be one of {list(splits)}")
    return splits[auto_pad]


def spatial_input(x: Node) -> Node:
    if x.rank < 3:
        raise InvalidArgument(f"the input is {show(x.shape)}; it needs a spatial axis")
    return build.channels_last(x)


def conv_of(node: OnnxNode, x: Node, weights: Weights, bias: Weights | None = None) -> Conv:
    groups = node.attribute("group", 1)
    if groups < 1:
        raise InvalidArgument(f"group is {groups}; it must be positive")
    return Conv(weights, bias, window_of(node, x, weights.values.shape[2:]), groups)


@operator("Conv")
def conv(node: OnnxNode) -> Node:
    weights = weights_of(node.real(1))
    bias = weights_of(node.real(2), "bias") if node.optional(2) else None
    x = spatial_input(node.real())
    return build.channels_first(make(conv_of(node, x, weights, bias), x))
