"""Writing one operator in terms of standard ones."""

from dataclasses import replace
from typing import Any

from bytemill.graph.ir.nodes import Node
from bytemill.graph.onnx.operators.onnx_node import OPERATORS, OnnxNode

_OPSET = 23


def standard(node: OnnxNode, op_type: str, /, *inputs: Node | None, **attributes: Any) -> Node:
    """The first result of a standard operator, as a part of `node`."""
    part = replace(node, op_type=op_type, opset=_OPSET, inputs=inputs, attributes=attributes, output_count=1)
    made = OPERATORS["", op_type](part)
    return made if isinstance(made, Node) else made[0]
