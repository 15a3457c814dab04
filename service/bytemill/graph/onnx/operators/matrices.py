"""MatMul and Gemm. By a constant matrix, each is a convolution with no spatial axis."""

from bytemill.errors import InvalidArgument
from bytemill.graph.builders import build
from bytemill.graph.builders.build_reductions import reduce
from bytemill.graph.builders.folding import is_constant, make
from bytemill.graph.ir.nodes import FLOAT32, Node
from bytemill.graph.onnx.operators.convolution import weights_of
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.indexing import Gather
from bytemill.graph.primitives.on_matrices import MatMul
from bytemill.graph.primitives.product import Product
from bytemill.graph.sizes.dims import broadcast_shapes, may_equal, may_match, show


def _are_weights(b: Node) -> bool:
    return b.rank == 2 and b.dtype == FLOAT32 and is_constant(b) and 0 not in b.shape


def _sum_of_products(a: Node, b: Node) -> Node:
    """For the types that no product kernel takes. The reduction multiplies as it goes, so it needs no more memory."""
    left, right = build.with_rank(a, max(a.rank, 2)), b if b.rank > 1 else build.reshape(b, (*b.shape, 1))
    depth = left.shape[-1]
    if not may_equal(depth, right.shape[-2]):
        raise InvalidArgument(f"cannot multiply {show(a.shape)} by {show(b.shape)}")
    # The reshape refuses a request whose depths differ, even if one of them is 1 and would broadcast.
    right = build.reshape(right, (*right.shape[:-2], 1, depth, right.shape[-1]))
    products = build.apply("mul", build.reshape(left, (*left.shape, 1)), right)
    *batch, rows, _, columns = products.shape
    shape = [*batch, *[rows] * (a.rank > 1), *[columns] * (b.rank > 1)]
    return build.reshape(reduce("sum", products, [products.rank - 2]), shape)


def stacked_product(op: MatMul, a: Node, b: Node) -> Node:
    """For two stacks of matrices, whose leading axes broadcast."""
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return make(op, *(x if x.shape[:-2] == batch else build.expand(x, (*batch, 1, 1)) for x in (a, b)))


def multiply(a: Node, b: Node) -> Node:
    """`a @ b`, as in NumPy."""
    if not a.rank or not b.rank:
        raise InvalidArgument("a scalar is not a matrix")
    if a.dtype != FLOAT32 or b.dtype != FLOAT32:
        return _sum_of_products(a, b)
    if b.rank == 1:
        return build.reshape(multiply(a, build.reshape(b, (*b.shape, 1))), a.shape[:-1])
    if _are_weights(b):
        return make(Product(weights_of(build.transpose(b, (1, 0)))), a)
    if a.rank == 1:
        return build.reshape(multiply(build.with_rank(a, 2), b), b.shape[:-2] + b.shape[-1:])
    return stacked_product(MatMul(), a, b)


@operator("MatMul")
def mat_mul(node: OnnxNode) -> Node:
    return multiply(node.input(0), node.input(1))


@operator("Gemm")
def gemm(node: OnnxNode) -> Node:
    a, b, c = node.input(0), node.input(1), node.optional(2)
    if not a.rank or b.rank != 2:
        raise InvalidArgument(f"A is {show(a.shape)} and B {show(b.shape)}; A needs an axis, and B two")
    if node.attribute("transA", 0) and a.rank > 1:
        a = build.swap_last_axes(a)
    b = build.transpose(b, (1, 0)) if node.attribute("transB", 0) else b
    alpha, beta = node.attribute("alpha", 1.0), node.attribute("beta", 1.0)
    is_bias = c and c.shape == b.shape[1:] and is_constant(c)
    if is_bias and alpha == beta == 1 and a.dtype == FLOAT32 and _are_weights(b):
        weights = weights_of(build.transpose(b, (1, 0)))
        return make(Product(weights, weights_of(node.real(2), "bias")), a)
    y = build.scaled(multiply(a, b), alpha)
    if not c or beta == 0:
        return y
    total = build.apply("add", y, build.scaled(c, beta))
    if not may_match(total.shape, y.shape):
        raise InvalidArgument(f"C is {show(c.shape)}; it must broadcast to {show(y.shape)}")
    return total


@operator("GroupedMatMul")
def grouped_mat_mul(node: OnnxNode) -> Node:
    """Each row gets a copy of the matrices that it selects."""
    x, weights, groups, bias = *map(node.input, range(3)), node.optional(3)
    if (x.rank, weights.rank, groups.rank) != (2, 3, 2):
        raise InvalidArgument("the input and the indices must have two axes, and the weights three")
    weights = build.transpose(weights, (0, 2, 1)) if node.attribute("transB", 0) else weights
    y = multiply(build.reshape(x, (x.shape[0], 1, 1, x.shape[1])), make(Gather(0), weights, groups))
    y = build.reshape(y, (*groups.shape, weights.shape[2]))
    return build.apply("add", y, make(Gather(0), bias, groups)) if bias else y
