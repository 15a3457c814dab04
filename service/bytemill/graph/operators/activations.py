"""Activation functions."""

from bytemill.graph import build
from bytemill.graph.nodes import Node
from bytemill.graph.operators.call import Call, operator


@operator("Relu")
def relu(call: Call) -> Node:
    return build.apply("at_least", call.input(), 0)


@operator("Clip")
def clip(call: Call) -> Node:
    x = call.input()
    for function, name, index in (("at_least", "min", 1), ("at_most", "max", 2)):
        if limit := call.optional(index):
            x = build.apply(function, x, limit)
        elif name in call.attributes:
            x = build.apply(function, x, call.attribute(name, 0.0))
    return x


@operator("LeakyRelu")
def leaky_relu(call: Call) -> Node:
    return build.apply("leaky", call.real(), call.attribute("alpha", 0.01))


@operator("PRelu")
def parametric_relu(call: Call) -> Node:
    return build.apply("leaky", call.real(0), call.real(1))


@operator("Sigmoid", "Tanh")
def squash(call: Call) -> Node:
    return build.apply(call.op_type.lower(), call.real())


def _ramp(x: Node, alpha: float, beta: float) -> Node:
    line = build.apply("add", build.apply("mul", x, alpha), beta)
    return build.apply("at_most", build.apply("at_least", line, 0), 1)


@operator("HardSigmoid")
def hard_sigmoid(call: Call) -> Node:
    return _ramp(call.real(), call.attribute("alpha", 0.2), call.attribute("beta", 0.5))


@operator("HardSwish")
def hard_swish(call: Call) -> Node:
    return build.apply("mul", _ramp(call.real(), 1 / 6, 0.5), call.real())
