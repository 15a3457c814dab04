"""The normalizations that take their statistics from the trailing axes, from one axis, or from the file."""

from collections.abc import Sequence
from typing import Literal

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.build_reductions import reduce
from bytemill.graph.builders.folding import constant, is_constant, make
from bytemill.graph.ir.nodes import FLOAT32, Node
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.normalization import Normalize
from bytemill.graph.sizes.dims import may_match, product, show


def _normalize(op: Normalize, x: Node, axis: int, factors: list[Node]) -> Node:
    """Normalize over the axes from `axis` on, then apply `factors`: a gain, and perhaps a bias.

    The kernel applies them if they have one value for each normalized element. Any other broadcast is a map.
    """
    normalized = x.shape[axis:]
    rows = build.reshape(x, (*x.shape[:axis], product(normalized)))
    if all(build.with_rank(factor, x.rank).shape == (1,) * axis + normalized for factor in factors):
        return build.reshape(make(op, rows, *(build.reshape(factor, rows.shape[-1:]) for factor in factors)), x.shape)
    y = build.reshape(make(op, rows), x.shape)
    for function, factor in zip(("mul", "add"), factors, strict=False):
        y = build.apply(function, y, factor)
        if not may_match(y.shape, x.shape):
            raise InvalidArgument(f"the scale or bias is {show(factor.shape)}; it must broadcast to {show(x.shape)}")
    return y


def mean_and_variance(x: Node, axes: Sequence[int]) -> tuple[Node, Node]:
    mean = reduce("mean", x, axes)
    return mean, reduce("mean", build.power(build.apply("sub", x, mean), 2), axes)


@operator("BatchNormalization")
def batch_normalization(node: OnnxNode) -> list[Node]:
    """BiT and NFNet standardize their weights with this, in training mode. On data, that mode is a wrong export."""
    x, updates = node.real(), []
    if x.rank < 2:
        raise InvalidArgument("the input must have a batch and a channel axis")
    channels = x.shape[1:2]
    scale, bias, *stored = (build.reshape(node.real(index), channels + (1,) * (x.rank - 2)) for index in range(1, 5))
    mean, variance = stored
    if node.attribute("training_mode", 0) or node.output_count > 1:
        if not is_constant(x):
            raise UnsupportedModel("in training mode its input must be a constant; export the model in eval mode")
        mean, variance = mean_and_variance(x, (0, *range(2, x.rank)))
        momentum = node.attribute("momentum", 0.9)
        for old, new in zip(stored, (mean, variance), strict=True):
            updates.append(build.apply("add", build.apply("mul", old, momentum), build.apply("mul", new, 1 - momentum)))
        updates += [mean, variance]
    deviation = build.apply("sqrt", build.apply("add", variance, node.attribute("epsilon", 1e-5)))
    factor = build.apply("div", scale, deviation)
    shift = build.apply("sub", bias, build.apply("mul", mean, factor))
    y = build.apply("add", build.apply("mul", x, factor), shift)
    return [y, *(build.reshape(update, channels) for update in updates)]


def normalized_with_statistics(node: OnnxNode, kind: Literal["layer", "rms"]) -> list[Node]:
    """The result and, if the node has more outputs, the mean and the factor that normalized each row."""
    x, epsilon = node.real(), node.attribute("epsilon", 1e-5)
    axes = range(node.axis(x.rank, default=-1), x.rank)
    factors = [node.real(1), node.real(2)] if kind == "layer" and node.optional(2) else [node.real(1)]
    y = _normalize(Normalize(kind, epsilon), x, axes.start, factors)
    if node.output_count == 1:
        return [y]
    if kind == "layer":
        mean, variance = mean_and_variance(x, axes)
    else:
        variance = reduce("mean", build.power(x, 2), axes)
        mean = build.expand(constant(0, FLOAT32), variance.shape)
    return [y, mean, build.power(build.apply("add", variance, epsilon), -0.5)]


@operator("LayerNormalization")
def layer_normalization(node: OnnxNode) -> list[Node]:
    return normalized_with_statistics(node, "layer")


@operator("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(node: OnnxNode) -> list[Node]:
    """The second name is ONNX Runtime's. It lies in the standard domain, though it is no part of the standard."""
    return normalized_with_statistics(node, "rms")[::2]


@operator("LpNormalization")
def lp_normalization(node: OnnxNode) -> Node:
    x, power = node.real(), node.attribute("p", 2)
    if power not in (1, 2):
        raise InvalidArgument(f"p is {power}; it must be 1 or 2")
    return build.along_last_axis(Normalize("l1" if power == 1 else "l2"), x, node.axis(x.rank, default=-1))
