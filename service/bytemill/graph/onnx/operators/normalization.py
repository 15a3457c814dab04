"""The normalizations that take their statistics from the trailing axes, or from one axis."""

from bytemill.errors import InvalidArgument
from bytemill.graph.builders import build
from bytemill.graph.builders.build_reductions import reduce
from bytemill.graph.builders.folding import constant, make
from bytemill.graph.ir.nodes import FLOAT32, Node
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.normalization import Normalize
from bytemill.graph.sizes.dims import may_equal, product, show


def normalize(op: Normalize, x: Node, axis: int, factors: list[Node]) -> Node:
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
        if y.rank != x.rank or not all(map(may_equal, y.shape, x.shape)):
            raise InvalidArgument(f"the scale or bias is {show(factor.shape)}; it must broadcast to {show(x.shape)}")
    return y


@operator("LayerNormalization")
def layer_normalization(node: OnnxNode) -> list[Node]:
    x, epsilon = node.real(), node.attribute("epsilon", 1e-5)
    axis = node.axis(x.rank, default=-1)
    factors = [node.real(1), node.real(2)] if node.optional(2) else [node.real(1)]
    y = normalize(Normalize("layer", epsilon), x, axis, factors)
    if node.output_count == 1:
        return [y]
    mean = reduce("mean", x, range(axis, x.rank))
    centred = build.apply("sub", x, mean)
    variance = reduce("mean", build.apply("mul", centred, centred), range(axis, x.rank))
    deviation = build.apply("sqrt", build.apply("add", variance, epsilon))
    return [y, mean, build.apply("div", constant(1, FLOAT32), deviation)]


@operator("RMSNormalization")
def rms_normalization(node: OnnxNode) -> Node:
    x, epsilon = node.real(), node.attribute("epsilon", 1e-5)
    return normalize(Normalize("rms", epsilon), x, node.axis(x.rank, default=-1), [node.real(1)])


@operator("LpNormalization")
def lp_normalization(node: OnnxNode) -> Node:
    x, power = node.real(), node.attribute("p", 2)
    if power not in (1, 2):
        raise InvalidArgument(f"p is {power}; it must be 1 or 2")
    return build.along_last_axis(Normalize("l1" if power == 1 else "l2"), x, node.axis(x.rank, default=-1))
