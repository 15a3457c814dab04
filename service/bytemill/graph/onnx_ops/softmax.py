"""Softmax, in both of its meanings."""

from bytemill.graph import build
from bytemill.graph.dims import product
from bytemill.graph.folding import make
from bytemill.graph.nodes import Node
from bytemill.graph.onnx_ops.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.reductions import Softmax


@operator("Softmax")
def softmax(node: OnnxNode) -> Node:
    x = node.real()
    if node.opset < 13:  # over every axis from `axis` on
        axis = node.axis(x.rank, default=1)
        rows = build.reshape(x, (*x.shape[:axis], product(x.shape[axis:])))
        return build.reshape(make(Softmax(), rows), x.shape)
    axis = node.axis(x.rank, default=-1)
    order = (*range(axis), *range(axis + 1, x.rank), axis)
    return build.transpose(make(Softmax(), build.transpose(x, order)), build.inverse(order))
