"""Fuses a Gelu, SiLU or HardSwish into the float layer before it."""

from dataclasses import replace
from typing import cast, get_args

from bytemill.graph.ir.nodes import Node
from bytemill.graph.primitives.conv_fusion import Activation
from bytemill.graph.primitives.convolution import Conv
from bytemill.graph.primitives.elementwise import Function
from bytemill.graph.rewrites.driver import Users


def fuse_activation(node: Node, users: Users) -> Node | None:
    match node:
        case Node(Function(name), (Node(Conv() as conv) as y,)) if name in get_args(Activation) and users[y] == 1:
            if not (conv.input or conv.output or conv.fusion.activation):
                fusion = replace(conv.fusion, activation=cast(Activation, name))
                return Node(replace(conv, fusion=fusion), y.inputs, y.name)
    return None
