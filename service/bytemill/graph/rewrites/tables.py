"""Keeps a table as small as it is stored, by widening only the rows that are looked up."""

import numpy as np

from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant, is_constant, value_of
from bytemill.graph.ir.nodes import FLOAT16, FLOAT32, Constant, HalfTable, Node
from bytemill.graph.primitives.elementwise import Cast, Dequantize
from bytemill.graph.primitives.indexing import Gather
from bytemill.graph.rewrites.driver import Users


def gather_before_dequantizing(node: Node, users: Users) -> Node | None:
    """A table stays quantized, whether it has a scale for each row, for each column or for each block of a row."""
    match node:
        case Node(Gather(axis) as gather, (Node(Dequantize(), (codes, *parameters)) as table, indices)) if is_constant(
            table
        ):

            def looked_up(x: Node) -> Node:
                if x.rank and x.shape[axis] == table.shape[axis]:
                    return _gather_blocks(gather, x, indices)
                return build.reshape(x, (*x.shape[:axis], *(1,) * indices.rank, *x.shape[axis + 1 :])) if x.rank else x

            return build.elementwise(Dequantize(), Node(gather, [codes, indices]), *map(looked_up, parameters))
    return None


def _gather_blocks(gather: Gather, parameter: Node, indices: Node) -> Node:
    """A block's parameter has been repeated for each of its columns. Keep one, and repeat it after the lookup."""
    values = value_of(parameter)
    if gather.axis or values.ndim != 2 or values.shape[1] < 2:
        return Node(gather, [parameter, indices])
    starts = np.append(True, (values[:, 1:] != values[:, :-1]).any(0))
    blocks = Node(gather, [constant(values[:, starts]), indices])
    return Node(Gather(indices.rank), [blocks, constant(np.cumsum(starts) - 1)])


def gather_halves(node: Node, users: Users) -> Node | None:
    match node:
        case Node(Gather(), (Node(Constant(values)) as table, indices)) if (
            values.dtype == FLOAT16 and users[table] == 1
        ):
            return Node(Cast(FLOAT32), [Node(node.op, [Node(HalfTable(values), name=table.name), indices])])
    return None


def fold_dequantize(node: Node, users: Users) -> Node | None:
    """For the constants that no layer took as its weights."""
    return constant(value_of(node)) if isinstance(node.op, Dequantize) and is_constant(node) else None
