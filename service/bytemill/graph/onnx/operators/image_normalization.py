"""The normalizations over an image's pixels or over neighbouring channels."""

from bytemill.errors import InvalidArgument
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import make
from bytemill.graph.ir.nodes import Node
from bytemill.graph.onnx.operators.normalization import mean_and_variance
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.movement import Reshape
from bytemill.graph.primitives.statistics import Moments, NearbySquares
from bytemill.graph.sizes.dims import may_match, show


def _image(node: OnnxNode) -> Node:
    x = node.real()
    if x.rank < 2:
        raise InvalidArgument("the input must have a batch and a channel axis")
    return x


def _normalized(node: OnnxNode, x: Node, groups: int | None, per_group: bool) -> Node:
    """The node's gain and bias have a value for each channel, or for each group."""
    x, channels = build.channels_last(x), x.shape[1]
    moments, shape = make(Moments(groups), x), (x.shape[0], *(1,) * (x.rank - 2), channels)
    mean, variance = (build.reshape(build.slice_axis(moments, 1, row, row + 1), shape) for row in range(2))
    gain, bias, count = node.real(1), node.real(2), groups if groups and per_group else channels
    if not all(may_match(values.shape, [count]) for values in (gain, bias)):
        raise InvalidArgument(f"the scale is {show(gain.shape)} and the bias {show(bias.shape)}, not {show([count])}")
    if groups and per_group:
        gain, bias = (build.expand(build.reshape(y, (groups, 1)), (1, channels // groups)) for y in (gain, bias))
    gain, bias = (build.reshape(values, (channels,)) for values in (gain, bias))
    deviation = build.apply("sqrt", build.apply("add", variance, node.attribute("epsilon", 1e-5)))
    scaled = build.apply("mul", build.apply("sub", x, mean), build.apply("div", gain, deviation))
    return build.channels_first(build.apply("add", scaled, bias))


@operator("InstanceNormalization")
def instance_normalization(node: OnnxNode) -> Node:
    x = _image(node)
    # PyTorch writes a GroupNorm as this, on an image reshaped to [batch, groups, the rest]. Reading the image itself
    # lets it stay channels-last.
    if isinstance(x.op, Reshape) and (image := x.inputs[0]).rank > 2 and image.shape[0] == x.shape[0]:
        channels, groups = image.shape[1], x.shape[1]
        if isinstance(channels, int) and isinstance(groups, int) and 0 < groups <= channels and channels % groups == 0:
            return build.reshape(_normalized(node, image, groups, per_group=True), x.shape)
    return _normalized(node, x, None, per_group=False)


@operator("GroupNormalization")
def group_normalization(node: OnnxNode) -> Node:
    x, groups = _image(node), node.attribute("num_groups", 0)
    if groups < 1:
        raise InvalidArgument(f"num_groups is {groups}; it must be positive")
    return _normalized(node, x, groups, per_group=node.opset < 21 and node.real(1).shape == (groups,))


@operator("MeanVarianceNormalization")
def mean_variance_normalization(node: OnnxNode) -> Node:
    x = node.real()
    axes = node.axes(x.rank) if "axes" in node.attributes else (0, 2, 3)
    axes = axes or tuple(range(x.rank))
    if not axes or max(axes) >= x.rank:
        raise InvalidArgument(f"{show(x.shape)} lacks some of the axes {list(axes)}")
    mean, variance = mean_and_variance(x, axes)
    deviation = build.apply("add", build.apply("sqrt", variance), node.attribute("epsilon", 1e-9))
    return build.apply("div", build.apply("sub", x, mean), deviation)


@operator("LRN")
def local_response_normalization(node: OnnxNode) -> Node:
    x, size, beta = build.channels_last(_image(node)), node.attribute("size", 0), node.attribute("beta", 0.75)
    if size < 1:
        raise InvalidArgument(f"size is {size}; it must be positive")
    squares = make(NearbySquares((size - 1) // 2, size // 2), x)
    base = build.apply(
        "add", build.apply("mul", squares, node.attribute("alpha", 1e-4) / size), node.attribute("bias", 1.0)
    )
    return build.channels_first(
        build.apply("div" if beta > 0 else "mul", x, build.power(base, abs(beta))) if beta else x
    )
