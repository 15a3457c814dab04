"""Makes one step of a dynamically quantized product, and fuses what follows such a product into it."""

import dataclasses
from dataclasses import replace

import numpy as np

from bytemill.binding.dynamic_dense import ACTIVATIONS, MAX_DEPTH
from bytemill.graph.builders.build_integers import dynamically_quantized, zero_point_term
from bytemill.graph.builders.folding import is_constant, value_of
from bytemill.graph.ir.nodes import FLOAT32, INT32, Node
from bytemill.graph.primitives.convolution import MOST_FOLDS, Conv
from bytemill.graph.primitives.dynamic_dense import DynamicDense
from bytemill.graph.primitives.elementwise import Cast, Function, Quantize
from bytemill.graph.primitives.movement import Reshape
from bytemill.graph.primitives.windows import Quantization
from bytemill.graph.rewrites.driver import Users
from bytemill.tensors import Array


def fuse_dynamic_quantization(node: Node, users: Users) -> Node | None:
    """DynamicQuantizeLinear, MatMulInteger, Cast, and Mul by the product of the two scales."""
    if not isinstance(node.op, Function) or node.op.name != "mul" or node.dtype != FLOAT32:
        return None
    for real, factor in (node.inputs, node.inputs[::-1]):
        match real:
            case Node(Cast(), (Node(Function("sub"), (Node(Conv() as conv, (q,)), excess)),)) if users[real] == 1:
                if isinstance(q.op, Quantize) and real.shape == node.shape:
                    return _dynamic_product(conv, q, excess, factor)
    return None


def _dynamic_product(conv: Conv, q: Node, excess: Node, factor: Node) -> Node | None:
    x, scale, zero_point = q.inputs
    values, zero_points = conv.weights.values, conv.weights.zero_point
    if conv.input != Quantization(q.dtype, 1, 0) or conv.output != Quantization(INT32) or zero_points is None:
        return None
    if conv.window.kernel or values.shape[1] > MAX_DEPTH or not _same(q, dynamically_quantized(x)[0], x):
        return None
    if not _same(_unpadded(excess), _unpadded(zero_point_term(conv.weights, zero_point)), zero_point):
        return None
    match _unpadded(factor):
        case Node(Function("mul"), operands) if scale in operands:
            scales = _per_output(operands[operands[0] is scale], len(values))
        case _:
            scales = None
    if scales is None:
        return None
    if values.dtype == np.uint8:
        values, zero_points = (values ^ 128).view(np.int8), zero_points.astype(np.int32) - 128
    zeros = zero_points.astype(np.int32) if zero_points.any() else None
    return Node(DynamicDense(values, scales, None, 1, as_one_tensor=True, zero_points=zeros), [x])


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


def _per_output(node: Node, outputs: int) -> Array | None:
    if not is_constant(node) or node.shape[-1:] not in ((), (1,), (outputs,)) or any(n != 1 for n in node.shape[:-1]):
        return None
    values = np.broadcast_to(value_of(node).ravel(), outputs)
    return values if np.isfinite(values).all() else None


def _with_affine(op: DynamicDense, function: str, values: Array) -> DynamicDense:
    op = replace(op, folds=op.folds + 1)
    if function == "add":
        return replace(op, bias=values if op.bias is None else op.bias + values)
    return replace(op, scales=op.scales * values, bias=None if op.bias is None else op.bias * values)


def fuse_affine_into_dynamic_dense(node: Node, users: Users) -> Node | None:
    """A bias, or a factor for each output. The domain `bytemill` defines its product to the bit, so that is left."""
    if not isinstance(node.op, Function) or node.op.name not in ("add", "mul"):
        return None
    y, other = sorted(node.inputs, key=is_constant)
    match y:
        case Node(DynamicDense(activation=None, as_one_tensor=True) as op, (x,)) if (
            users[y] == 1 and op.folds < MOST_FOLDS
        ):
            if y.shape == node.shape and (values := _per_output(other, len(op.weights))) is not None:
                return Node(_with_affine(op, node.op.name, values), [x], y.name)
    return None


def fuse_into_dynamic_dense(node: Node, users: Users) -> Node | None:
    """The Gelu or the residual Add that follows. The bits do not change."""
    match node:
        case Node(Function(name), (Node(DynamicDense(activation=None) as op, (x,)) as y,)):
            if name in ACTIVATIONS and users[y] == 1:
                return Node(replace(op, activation=name), [x], y.name)
        case Node(Function("add"), (a, b)) if a.shape == b.shape:
            for y, residual in ((a, b), (b, a)):
                if isinstance(y.op, DynamicDense) and len(y.inputs) == 1 and users[y] == 1:
                    return Node(y.op, [*y.inputs, residual], y.name)
    return None
