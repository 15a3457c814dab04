"""Softmax, in both of its meanings."""

from bytemill.graph import build
from bytemill.graph.dims import product
from bytemill.graph.folding import make
from bytemill.graph.nodes import Node
from bytemill.graph.operators.call import Call, operator
from bytemill.graph.ops.reductions import Softmax


@operator("Softmax")
def softmax(call: Call) -> Node:
    x = call.real()
    if call.opset < 13:  # over every axis from `axis` on
        axis = call.axis(x.rank, default=1)
        rows = build.reshape(x, (*x.shape[:axis], product(x.shape[axis:])))
        return build.reshape(make(Softmax(), rows), x.shape)
    axis = call.axis(x.rank, default=-1)
    order = (*range(axis), *range(axis + 1, x.rank), axis)
    return build.transpose(make(Softmax(), build.transpose(x, order)), build.inverse(order))
