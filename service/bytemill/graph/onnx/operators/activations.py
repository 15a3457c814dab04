"""Activation functions."""

from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant
from bytemill.graph.ir.nodes import FLOAT64, Node
from bytemill.graph.onnx.operators.onnx_node import MICROSOFT, OnnxNode, operator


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
    return build.apply("leaky", node.input(), node.attribute("alpha", 0.01))


@operator("PRelu")
def parametric_relu(node: OnnxNode) -> Node:
    x, slope = node.input(0), node.input(1)
    if x.dtype.kind == "f":
        return build.apply("leaky", x, slope)
    return build.where(build.apply("less", x, 0), build.apply("mul", x, slope), x)


@operator("Gelu")
def gelu(node: OnnxNode) -> Node:
    form = node.choice("approximate", ("none", "tanh"))
    return build.apply("gelu" if form == "none" else "gelu_tanh", node.real())


def _ramp(x: Node, alpha: float, beta: float) -> Node:
    line = build.apply("add", build.apply("mul", x, alpha), beta)
    return build.apply("at_most", build.apply("at_least", line, 0), 1)


@operator("HardSigmoid")
def hard_sigmoid(node: OnnxNode) -> Node:
    return _ramp(node.input(), node.attribute("alpha", 0.2), node.attribute("beta", 0.5))


@operator("HardSwish")
def hard_swish(node: OnnxNode) -> Node:
    return build.apply("mul", _ramp(node.input(), 1 / 6, 0.5), node.input())


def _exponential_below_zero(x: Node, alpha: float, width: float = 1) -> Node:
    curve = build.apply("expm1", x if width == 1 else build.apply("div", x, width))
    return build.where(build.apply("less", x, 0), build.scaled(curve, alpha), x)


@operator("Elu")
def elu(node: OnnxNode) -> Node:
    return _exponential_below_zero(node.input(), node.attribute("alpha", 1.0))


@operator("Celu")
def celu(node: OnnxNode) -> Node:
    alpha = node.attribute("alpha", 1.0)
    return _exponential_below_zero(node.input(), alpha, alpha)


@operator("Selu")
def selu(node: OnnxNode) -> Node:
    curve = _exponential_below_zero(node.input(), node.attribute("alpha", 1.67326319217681884765625))
    return build.scaled(curve, node.attribute("gamma", 1.05070102214813232421875))


@operator("ThresholdedRelu")
def thresholded_relu(node: OnnxNode) -> Node:
    x = node.input()
    return build.where(build.apply("less", constant(node.attribute("alpha", 1.0), x.dtype), x), x, 0)


@operator("Shrink")
def shrink(node: OnnxNode) -> Node:
    x = node.input() if node.input().dtype.kind == "f" else build.cast(node.input(), FLOAT64)
    limit, bias = node.attribute("lambd", 0.5), node.attribute("bias", 0.0)
    upper = build.where(build.apply("less", constant(limit, x.dtype), x), build.apply("sub", x, bias), 0)
    return build.cast(
        build.where(build.apply("less", x, -limit), build.apply("add", x, bias), upper), node.input().dtype
    )


@operator("Softsign")
def softsign(node: OnnxNode) -> Node:
    return build.apply("div", node.input(), build.apply("add", build.apply("abs", node.input()), 1))


@operator("Softplus")
def softplus(node: OnnxNode) -> Node:
    """As max(x, 0) + log(1 + exp(-|x|)), which cannot overflow."""
    x = node.input()
    small = build.apply("exp", build.apply("mul", build.apply("abs", x), -1))
    return build.apply("add", build.apply("log1p", small), build.apply("at_least", x, 0))


@operator("Mish")
def mish(node: OnnxNode) -> Node:
    """tanh(softplus(x)) is n / (n + 2) for n = e^x (e^x + 2), which takes one exponential. From 20 on it is 1."""
    x = node.input()
    power = build.apply("exp", build.apply("at_most", x, 20))
    n = build.apply("mul", build.apply("add", power, 2), power)
    return build.apply("mul", build.apply("div", n, build.apply("add", n, 2)), x)


@operator("Swish")
@operator("QuickGelu", domain=MICROSOFT)
def swish(node: OnnxNode) -> Node:
    x, alpha = node.input(), node.attribute("alpha", 1.702 if node.op_type == "QuickGelu" else 1.0)
    return build.apply("mul", x, build.apply("sigmoid", build.scaled(x, alpha)))


@operator("SwiGLU", "GeGLU")
def gated(node: OnnxNode) -> Node:
    return build.apply("mul", swish(node) if node.op_type == "SwiGLU" else gelu(node), node.input(1))
