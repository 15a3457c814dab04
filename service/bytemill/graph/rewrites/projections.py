"""Makes one product of those that give an attention its queries, keys and values. The bits do not change.

Their input is then read, and in an integer precision rounded, once. Attention reads its parts where they lie.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bytemill.binding.packed import Weights
from bytemill.binding.product_forms import Epilogue
from bytemill.graph.builders import build
from bytemill.graph.ir.nodes import Node
from bytemill.graph.primitives.attention import Attention
from bytemill.graph.primitives.movement import Expand, Reshape, Transpose
from bytemill.graph.primitives.product import Product
from bytemill.graph.rewrites.driver import Users
from bytemill.tensors import Array

_LONGEST_CHAIN = 6  # of the moves that split a product into heads


def merge_projections(node: Node, users: Users) -> Node | None:
    if not isinstance(node.op, Attention) or node.op.views:
        return None
    alike: dict[object, list[tuple[int, Product, list[Node]]]] = defaultdict(list)
    for index, operand in enumerate(node.inputs[:3]):
        *moves, y = _chain_behind(operand, users)
        if isinstance(op := y.op, Product) and users[y] == 1 and _can_merge(op):
            alike[y.inputs, _form_of(op)].append((index, op, [y, *moves[::-1]]))
    group = max(alike.values(), key=len, default=[])
    if len(group) < 2:
        return None
    first = group[0][2][0]
    merged, inputs, start = Node(_side_by_side([op for _, op, _ in group]), first.inputs, first.name), [*node.inputs], 0
    for index, op, (_, *moves) in group:
        inputs[index] = build.slice_axis(merged, merged.rank - 1, start, start := start + op.shape.outputs)
        for move in moves:
            inputs[index] = move.with_inputs((inputs[index],))
    return node.with_inputs(tuple(inputs))


def _chain_behind(x: Node, users: Users) -> list[Node]:
    chain = [x]
    while len(chain) <= _LONGEST_CHAIN and isinstance(x.op, Reshape | Transpose | Expand) and users[x] == 1:
        chain.append(x := x.inputs[0])
    return chain


def _can_merge(op: Product) -> bool:
    return op.format != "int8" and not op.window.kernel and op.epilogue == Epilogue() and not op.joined


def _form_of(op: Product) -> object:
    """All that products must share, besides their input."""
    layout = [value for value in vars(op.weights).values() if isinstance(value, int)]
    return op.input, op.weights.values.dtype, op.weights.values.shape[1:], op.weights.scale is None, *layout


def _side_by_side(ops: Sequence[Product]) -> Product:
    def joined(parts: Sequence[Array | None], missing: float) -> Array | None:
        if (given := next((part for part in parts if part is not None), None)) is None:
            return None
        pairs = zip(parts, ops, strict=True)
        return np.concatenate([np.full(op.shape.outputs, missing, given.dtype) if x is None else x for x, op in pairs])

    values = np.concatenate([op.weights.values for op in ops])
    scale, zero_point = (joined([getattr(op.weights, name) for op in ops], 0) for name in ("scale", "zero_point"))
    bias = joined([op.bias.real() if op.bias else None for op in ops], -0.0)  # adding -0 changes no number
    weights = replace(ops[0].weights, values=values, scale=scale, zero_point=zero_point)
    return replace(ops[0], weights=weights, bias=None if bias is None else Weights(bias))
