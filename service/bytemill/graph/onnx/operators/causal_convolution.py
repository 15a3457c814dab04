"""CausalConvWithState: a depthwise convolution of a stream that arrives in pieces."""

from bytemill.errors import InvalidArgument
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant, make
from bytemill.graph.ir.nodes import Node
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.movement import Concat
from bytemill.graph.sizes.dims import known


@operator("CausalConvWithState")
def causal_convolution(node: OnnxNode) -> list[Node]:
    x, weights, dilation = node.real(0), node.real(1), node.attribute("dilation", 1)
    if x.rank != 3 or weights.rank != 3 or dilation < 1:
        raise InvalidArgument("the input and the weights must have three axes, and the dilation must be positive")
    channels, _, taps = known(weights.shape)
    history = (*x.shape[:2], (taps - 1) * dilation)
    past = build.reshape(node.optional(3) or build.expand(constant(0, x.dtype), history), history)
    stream = make(Concat(2), past, x)
    y = x
    if x.shape[2] != 0:
        y = node.standard("Conv", stream, weights, node.optional(2), group=channels, dilations=[dilation])
    if node.choice("activation", ("none", "silu", "swish")) != "none":
        y = build.apply("mul", y, build.apply("sigmoid", y))
    return [y, build.slice_axis(stream, 2, x.shape[2], build.END)]
