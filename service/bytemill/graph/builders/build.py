"""Shorthand for making nodes, for operators and rewrites alike."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from bytemill.binding.product_forms import Quantization
from bytemill.graph.builders.folding import constant, is_constant, make, measured, value_of
from bytemill.graph.ir.nodes import BYTE_TYPES, FLOAT16, FLOAT32, INT64, Constant, DType, Measured, Node, Op, Order
from bytemill.graph.primitives.elementwise import Cast, Dequantize, Elementwise, Function, Quantize
from bytemill.graph.primitives.indexing import Iota
from bytemill.graph.primitives.movement import Expand, Reshape, Slice, Transpose
from bytemill.graph.primitives.padding import Pad
from bytemill.graph.sizes.dims import Size, Sizes, product

END = 2**63 - 1


def reshape(x: Node, shape: Sequence[Size]) -> Node:
    return x if tuple(shape) == x.shape else make(Reshape(tuple(shape)), x)


def flat(x: Node) -> Node:
    return reshape(x, [product(x.shape)])


def with_rank(x: Node, rank: int) -> Node:
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def expand(x: Node, shape: Sequence[Size]) -> Node:
    return make(Expand(tuple(shape)), with_rank(x, len(shape)) if x.rank else x)


def transpose(x: Node, order: Sequence[int]) -> Node:
    if tuple(order) == tuple(range(x.rank)):
        return x
    if isinstance(x.op, Dequantize) and is_constant(x):
        return make(x.op, *(transpose(part, order) if part.rank else part for part in x.inputs))
    return make(Transpose(tuple(order)), x)


def inverse(order: Order) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


def moved(x: Node, axis: int, to: int) -> Node:
    """x with one axis in another place."""
    order = [other for other in range(x.rank) if other != axis]
    return transpose(x, (*order[:to], axis, *order[to:]))


def swap_last_axes(x: Node) -> Node:
    return moved(x, x.rank - 1, x.rank - 2)


def along_last_axis(op: Op, x: Node, axis: int) -> Node:
    """Apply along `axis` an op that works on the last one."""
    return moved(make(op, moved(x, axis, x.rank - 1)), x.rank - 1, axis)


def channels_last(x: Node) -> Node:
    return moved(x, 1, x.rank - 1)


def channels_first(x: Node) -> Node:
    return moved(x, x.rank - 1, 1)


def sliced(x: Node, bounds: Mapping[int, tuple[Size, Size, int]]) -> Node:
    """`bounds` has Python's (start, stop, step) for any of the axes."""
    return make(Slice(tuple(map(bounds.get, range(x.rank)))), x) if bounds else x


def slice_axis(x: Node, axis: int, start: Size, stop: Size) -> Node:
    return sliced(x, {axis: (start, stop, 1)})


def pick(x: Node, axis: int, index: int) -> Node:
    """One position of an axis, without that axis."""
    return reshape(slice_axis(x, axis, index, index + 1 or END), x.shape[:axis] + x.shape[axis + 1 :])


def pad_axis(x: Node, axis: int, length: Size, value: float = 0) -> Node:
    """x, followed by `value` until the axis has this length."""
    if x.shape[axis] == length:
        return x
    widths = tuple((0, length - size) if i == axis else (0, 0) for i, size in enumerate(x.shape))
    return reshape(make(Pad(widths), x, constant(value, x.dtype)), (*x.shape[:axis], length, *x.shape[axis + 1 :]))


def elementwise(op: Elementwise, *operands: Node) -> Node:
    """Apply `op`, with the operands broadcast as in NumPy."""
    rank = max(x.rank for x in operands)
    carries_rank = next(x for x in operands if x.rank == rank)

    def aligned(x: Node) -> Node:
        if x is not carries_rank and is_constant(x) and all(size == 1 for size in x.shape):
            return reshape(x, ())
        return with_rank(x, rank) if x.rank else x

    return make(op, *map(aligned, operands))


def apply(function: str, x: Node, *others: Node | float) -> Node:
    """`function(x, *others)`, in which a plain number takes x's dtype."""
    operands = (other if isinstance(other, Node) else constant(other, x.dtype) for other in others)
    return elementwise(Function(function), x, *operands)


def scaled(x: Node, factor: float) -> Node:
    return x if factor == 1 else apply("mul", x, factor)


def plus(x: Node, term: Node | None) -> Node:
    return apply("add", x, term) if term else x


def power(x: Node, exponent: float) -> Node:
    """The powers that models use most are products and square roots, which are several times as quick as `pow`."""
    if exponent in (1, 2, 3, 4):
        return reduce(partial(apply, "mul"), [x] * int(exponent))
    if x.dtype.kind == "f" and exponent in (0.5, 0.75):
        root = apply("half_power", x)
        return root if exponent == 0.5 else apply("mul", root, apply("sqrt", root))
    if x.dtype.kind == "f" and exponent in (-0.5, -1, -2):
        return apply("div", constant(1, x.dtype), power(x, -exponent))
    return apply("pow", x, exponent)


def where(condition: Node, yes: Node | float, no: Node | float) -> Node:
    """A plain number takes the dtype of the other choice."""
    dtype = next((x.dtype for x in (yes, no) if isinstance(x, Node)), FLOAT32)
    return elementwise(
        Function("where"), condition, *(x if isinstance(x, Node) else constant(x, dtype) for x in (yes, no))
    )


def iota(count: Size, axis: int = 0, rank: int = 1) -> Node:
    """The int64 numbers from 0 to `count` - 1, along one axis of `rank`."""
    return reshape(make(Iota(count)), [count if i == axis else 1 for i in range(rank)])


def size_tensor(size: Size | Sizes, dtype: DType = INT64) -> Node:
    """A scalar that holds one size, or a list that holds several."""
    return cast(measured(np.array(size, object), INT64), dtype)


def element_count(x: Node, axes: Iterable[int]) -> Node:
    """The product of the sizes of some axes, as an int64 scalar."""
    return size_tensor(product(x.shape[axis] for axis in axes))


def sequence_lengths(offsets: Node) -> Node:
    ends, starts = (slice_axis(offsets, 0, *bounds) for bounds in ((1, END), (0, -1)))
    return reshape(apply("sub", ends, starts), [offsets.shape[0] - 1])


def cast(x: Node, to: DType) -> Node:
    """Float16 is a storage type only: a cast to it rounds, and the result is float32 again."""
    if isinstance(x.op, Measured) and x.op.dtype == FLOAT16 and to == FLOAT32:
        return Node(replace(x.op, dtype=to))
    if x.dtype == to:
        return x
    if to == FLOAT16 and isinstance(x.op, Constant) and x.op.values.dtype == FLOAT16:
        return x
    result = make(Cast(to), x)
    return make(Cast(FLOAT32), result) if result.dtype == FLOAT16 else result


def scalar_of(node: Node) -> float | None:
    """The value of a constant that has one element."""
    if is_constant(node) and all(size == 1 for size in node.shape):
        return float(value_of(node).item())
    return None


def quantization_of(node: Node) -> Quantization | None:
    """The parameters of a Quantize or Dequantize, if they are of the kind that layers take."""
    if not isinstance(node.op, Quantize | Dequantize) or node.inputs[2].dtype not in BYTE_TYPES:
        return None
    scale, zero_point = map(scalar_of, node.inputs[1:])
    if scale is None or zero_point is None or not 1e-30 < scale < 1e30:
        return None
    return Quantization(node.inputs[2].dtype, scale, int(zero_point))


def quantize(x: Node, to: Quantization) -> Node:
    return make(Quantize(), x, constant(to.scale, np.float32), constant(to.zero_point, to.dtype))


def dequantize(x: Node, of: Quantization) -> Node:
    return make(Dequantize(), x, constant(of.scale, np.float32), constant(of.zero_point, of.dtype))
