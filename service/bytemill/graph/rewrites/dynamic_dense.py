"""Fuses the Gelu or the residual Add that follows a dynamic int8 product into it. The bits do not change."""

from dataclasses import replace

from bytemill.binding.dynamic_dense import ACTIVATIONS
from bytemill.graph.nodes import Node
from bytemill.graph.primitives.dynamic_dense import DynamicDense
from bytemill.graph.primitives.elementwise import Function
from bytemill.graph.rewrites.driver import Users


def fuse_into_dynamic_dense(node: Node, users: Users) -> Node | None:
    match node:
        case Node(Function(name), (Node(DynamicDense(activation=None) as op, (x,)) as y,)):
            if name in ACTIVATIONS and users[y] == 1:
                return Node(replace(op, activation=name), [x], y.name)
        case Node(Function("add"), (a, b)) if a.shape == b.shape:
            for y, residual in ((a, b), (b, a)):
                if isinstance(y.op, DynamicDense) and len(y.inputs) == 1 and users[y] == 1:
                    return Node(y.op, [*y.inputs, residual], y.name)
    return None
