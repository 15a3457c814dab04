"""Makes one step of a dynamically quantized product."""

import dataclasses

import numpy as np

from bytemill.binding.packed import Weights
from bytemill.binding.product_forms import MAX_ROW_DEPTH, Int8Rows, Quantization
from bytemill.graph.builders.build_integers import dynamically_quantized, zero_point_term
from bytemill.graph.builders.folding import is_constant, value_of
from bytemill.graph.ir.nodes import FLOAT32, INT32, Node
from bytemill.graph.primitives.elementwise import Cast, Function, Quantize
from bytemill.graph.primitives.movement import Reshape
from bytemill.graph.primitives.product import Product
from bytemill.graph.rewrites.driver import Users
from bytemill.graph.rewrites.matching import is_vector, operand_orders


def fuse_dynamic_quantization(node: Node, users: Users) -> Node | None:
    """DynamicQuantizeLinear, MatMulInteger, Cast, and Mul by the product of the two scales."""
    for real, factor in operand_orders(node, "mul") if node.dtype == FLOAT32 else ():
        match real:
            case Node(Cast(), (Node(Function("sub"), (Node(Product() as op, (q,)), excess)),)) if users[real] == 1:
                if isinstance(q.op, Quantize) and real.shape == node.shape:
                    return _dynamic_product(op, q, excess, factor)
    return None


def _dynamic_product(op: Product, q: Node, excess: Node, factor: Node) -> Node | None:
    x, scale, zero_point = q.inputs
    values, zero_points = op.weights.values, op.weights.zero_point
    if op.input != Quantization(q.dtype, 1, 0) or op.epilogue.output != Quantization(INT32) or zero_points is None:
        return None
    if op.window.kernel or values.shape[1] > MAX_ROW_DEPTH or not _same(q, dynamically_quantized(x)[0], x):
        return None
    if not _same(_unpadded(excess), _unpadded(zero_point_term(op.weights, zero_point)), zero_point):
        return None
    others = [other for first, other in operand_orders(_unpadded(factor), "mul") if first is scale]
    if not others or not is_vector(others[0]) or others[0].shape[-1:] not in ((), (1,), (len(values),)):
        return None
    if not np.isfinite(scales := np.broadcast_to(value_of(others[0]).ravel(), len(values))).all():
        return None
    if np.abs(values - zero_points.astype(np.int16).reshape(-1, 1)).sum(1).max() * 255 > np.iinfo(INT32).max:
        return None  # a sum could wrap, for which packing refuses the product as it stands
    if values.dtype == np.uint8:
        values, zero_points = (values ^ 128).view(np.int8), zero_points.astype(np.int32) - 128
    zeros = zero_points.astype(np.int32) if zero_points.any() else None
    return Node(Product(Weights(values, scales, zeros), input=Int8Rows(as_one_tensor=True)), [x])


def _unpadded(node: Node) -> Node:
    """The node without the axes of size 1 that were put in front to broadcast it."""
    return node.inputs[0] if isinstance(node.op, Reshape) and all(n == 1 for n in node.shape[:-1]) else node


def _same(a: Node, b: Node, source: Node) -> bool:
    """Whether `a` is made from `source` by the same ops as `b`. What lies behind `source` may be the whole network."""
    if a is b or b is source:
        return a is b
    if type(a.op) is not type(b.op) or (a.dtype, a.shape, len(a.inputs)) != (b.dtype, b.shape, len(b.inputs)):
        return False
    if is_constant(a):
        return is_constant(b) and np.array_equal(value_of(a), value_of(b))
    fields = (field.name for field in dataclasses.fields(a.op))
    are_equal_ops = all(getattr(a.op, name) == getattr(b.op, name) for name in fields)
    return are_equal_ops and all(_same(left, right, source) for left, right in zip(a.inputs, b.inputs, strict=True))
