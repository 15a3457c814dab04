"""Makes one step of a lookup in a table and the reduction of its rows, so that those are never written out."""

import math
from typing import NamedTuple

import numpy as np

from bytemill.binding.bags import BagMode, new_quantized_table, write_rows
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant, is_constant, value_of
from bytemill.graph.ir.nodes import BYTE_TYPES, FLOAT16, FLOAT32, INT64, Constant, HalfTable, Node
from bytemill.graph.primitives.along_axes import Reduce
from bytemill.graph.primitives.bags import Bags
from bytemill.graph.primitives.elementwise import Dequantize
from bytemill.graph.primitives.indexing import Gather
from bytemill.graph.primitives.pooling import SequencePool
from bytemill.graph.rewrites.driver import Users
from bytemill.graph.rewrites.matching import operand_orders
from bytemill.graph.sizes.dims import Dim

# For each reduction, the mode that does the same, and what it gives for no rows.
_MODES: dict[str, tuple[BagMode, float]] = {
    "sum": ("sum", 0.0),
    "mean": ("average", math.nan),
    "max": ("max", -math.inf),
}


class _Lookup(NamedTuple):
    table: Node
    bits: int
    indices: Node


def use_bags(node: Node, users: Users) -> Node | None:
    match node:
        case Node(Reduce(kind, (axis,), None), (x, *offsets)) if kind in _MODES and axis == x.rank - 2:
            mode, pad_value = _MODES[kind]
        case Node(SequencePool("sum" | "average" | "max" as mode, pad_value), (x, *offsets)):
            pass
        case _:
            return None
    if x.dtype != FLOAT32 or users[x] > 1 or not isinstance(width := x.shape[-1], int) or not width:
        return None
    rows, weights = _without_weights(x, bool(offsets))
    if not (lookup := _lookup(rows, users)):
        return None
    op = Bags(mode, width, lookup.bits, bool(offsets), wraps=True, pad_value=pad_value)
    return build.reshape(Node(op, [lookup.table, build.cast(lookup.indices, INT64), *offsets, *weights]), node.shape)


def _without_weights(x: Node, has_offsets: bool) -> tuple[Node, list[Node]]:
    """With offsets, the indices and their weights are two lists of free length, and must then be equally long."""
    for rows, weights in operand_orders(x, "mul"):
        are_lists = has_offsets and all(y.rank and isinstance(y.shape[0], Dim) for y in x.inputs)
        if weights.shape[-1:] == (1,) and (are_lists or rows.shape[:-1] == weights.shape[:-1]):
            return rows, [build.reshape(weights, weights.shape[:-1])]
    return x, []


def _lookup(rows: Node, users: Users) -> _Lookup | None:
    """A table that has other readers is taken only as it is, since another form of it would be a second copy."""
    match rows:
        case Node(Gather(0), (Node(Dequantize(), (codes, *parameters)) as table, indices)) if is_constant(table):
            sole = users[table] == 1
        case Node(Dequantize(), (Node(Gather(0), (codes, indices)) as looked_up, *parameters)):
            sole = users[looked_up] == 1 and all(is_constant(x) and not x.rank for x in parameters)
        case Node(Gather(0), (table, indices)) if table.rank == 2 and users[rows] == 1:
            if isinstance(table.op, Constant) and table.op.values.dtype == FLOAT16 and users[table] == 1:
                return _Lookup(Node(HalfTable(table.op.values), name=table.name), 16, indices)
            return _Lookup(table, 32, indices)
        case _:
            return None
    by_row = all(x.shape[1:] in ((), (1,)) for x in parameters)
    if not (sole and by_row and users[rows] == users[codes] == 1 and is_constant(codes)):
        return None
    if codes.rank != 2 or codes.dtype not in BYTE_TYPES:
        return None
    return _Lookup(_with_parameters_in_rows(codes, *parameters), 8, indices)


def _with_parameters_in_rows(codes: Node, scale: Node, zero_point: Node) -> Node:
    values, low = value_of(codes), np.iinfo(codes.dtype).min
    table = new_quantized_table(len(values), values.shape[1], 8)
    bias = (low - value_of(zero_point).astype(np.float32)) * value_of(scale)
    write_rows(table, 8, values.view(np.uint8) ^ np.uint8(-low), value_of(scale), bias)
    return constant(table)
