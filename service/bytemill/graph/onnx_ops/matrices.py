"""MatMul and Gemm. By a constant matrix, each is a convolution with no spatial axis."""

from bytemill.errors import InvalidArgument
from bytemill.graph import build
from bytemill.graph.dims import broadcast_shapes, may_equal, show
from bytemill.graph.folding import is_constant, make
from bytemill.graph.nodes import Node
from bytemill.graph.onnx_ops.convolution import weights_of
from bytemill.graph.onnx_ops.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.convolution import Conv
from bytemill.graph.primitives.reductions import MatMul


def _are_weights(b: Node) -> bool:
    return b.rank == 2 and is_constant(b) and 0 not in b.shape


def _multiply(a: Node, b: Node) -> Node:
    if not a.rank or not b.rank:
        raise InvalidArgument("a scalar is not a matrix")
    if b.rank == 1:
        return build.reshape(_multiply(a, build.reshape(b, (*b.shape, 1))), a.shape[:-1])
    if _are_weights(b):
        return make(Conv(weights_of(build.transpose(b, (1, 0)))), a)
    if a.rank == 1:
        return build.reshape(_multiply(build.with_rank(a, 2), b), b.shape[:-2] + b.shape[-1:])
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (x if x.shape[:-2] == batch else build.expand(x, (*batch, 1, 1)) for x in (a, b))
    return make(MatMul(), a, b)


@operator("MatMul")
def mat_mul(node: OnnxNode) -> Node:
    return _multiply(node.real(0), node.real(1))


@operator("Gemm")
def gemm(node: OnnxNode) -> Node:
    a, b, c = node.real(0), node.real(1), node.optional(2)
    if not a.rank or b.rank != 2:
        raise InvalidArgument(f"A is {show(a.shape)} and B {show(b.shape)}; A needs an axis, and B two")
    if node.attribute("transA", 0) and a.rank > 1:
        a = build.transpose(a, (*range(a.rank - 2), a.rank - 1, a.rank - 2))
    b = build.transpose(b, (1, 0)) if node.attribute("transB", 0) else b
    alpha, beta = node.attribute("alpha", 1.0), node.attribute("beta", 1.0)
    if c and c.shape == b.shape[1:] and alpha == beta == 1 and _are_weights(b) and is_constant(c):
        weights = weights_of(build.transpose(b, (1, 0)))
        return make(Conv(weights, weights_of(node.real(2), "bias")), a)
    y = _multiply(a, b)
    y = y if alpha == 1 else build.apply("mul", y, alpha)
    if not c or beta == 0:
        return y
    total = build.apply("add", y, c if beta == 1 else build.apply("mul", c, beta))
    if total.rank != y.rank or not all(map(may_equal, total.shape, y.shape)):
        raise InvalidArgument(f"C is {show(c.shape)}; it must broadcast to {show(y.shape)}")
    return total
