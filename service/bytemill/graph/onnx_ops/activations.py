"""Activation functions."""

from bytemill.errors import InvalidArgument
from bytemill.graph import build
from bytemill.graph.nodes import Node
from bytemill.graph.onnx_ops.onnx_node import OnnxNode, operator


@operator("Relu")
def relu(node: OnnxNode) -> Node:
    return build.apply("at_least", node.input(), 0)


@operator("Clip")
def clip(node: OnnxNode) -> Node:
    x = node.input()
    for function, name, index in (("at_least", "min", 1), ("at_most", "max", 2)):
        if limit := node.optional(index):
            x = build.apply(function, x, limit)
        elif name in node.attributes:
            x = build.apply(function, x, node.attribute(name, 0.0))
    return x


@operator("LeakyRelu")
def leaky_relu(node: OnnxNode) -> Node:
    return build.apply("leaky", node.real(), node.attribute("alpha", 0.01))


@operator("PRelu")
def parametric_relu(node: OnnxNode) -> Node:
    return build.apply("leaky", node.real(0), node.real(1))


@operator("Sigmoid", "Tanh")
def squash(node: OnnxNode) -> Node:
    return build.apply(node.op_type.lower(), node.real())


@operator("Gelu")
def gelu(node: OnnxNode) -> Node:
    form = node.attribute("approximate", "none")
    if form not in ("none", "tanh"):
        raise InvalidArgument(f"approximate is {form!r:.60}; it must be none or tanh")
    return build.apply("gelu" if form == "none" else "gelu_tanh", node.real())


def _ramp(x: Node, alpha: float, beta: float) -> Node:
    line = build.apply("add", build.apply("mul", x, alpha), beta)
    return build.apply("at_most", build.apply("at_least", line, 0), 1)


@operator("HardSigmoid")
def hard_sigmoid(node: OnnxNode) -> Node:
    return _ramp(node.real(), node.attribute("alpha", 0.2), node.attribute("beta", 0.5))


@operator("HardSwish")
def hard_swish(node: OnnxNode) -> Node:
    return build.apply("mul", _ramp(node.real(), 1 / 6, 0.5), node.real())
