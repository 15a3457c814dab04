"""A proof, from shapes, that requests can be joined along axis 0 and each get the answer it would get alone."""

from bytemill.errors import Error
from bytemill.graph.ir.nodes import Graph, Node
from bytemill.graph.primitives.decisions import Reading
from bytemill.graph.primitives.loops import Loop
from bytemill.graph.primitives.movement import Expand, Reshape
from bytemill.graph.primitives.on_matrices import OnMatrices
from bytemill.graph.sizes.dims import Dim, Sizes, depends_on, free_axis

_ROWS = free_axis(-1)


def rows_are_independent(graph: Graph) -> bool:
    """Whether every tensor that follows from the inputs keeps their rows, and no others, on its axis 0."""
    firsts = [node.shape[0] for node in graph.inputs if node.shape and isinstance(node.shape[0], Dim)]
    if not graph.inputs or len(firsts) < len(graph.inputs):
        return False
    try:
        graph = graph.bound({first.terms[0].name: _ROWS for first in firsts})
    except Error:
        return False
    with_rows = set(graph.inputs)
    if not all(_has_rows(node.shape) for node in with_rows):
        return False
    for node in graph.nodes()[len(graph.inputs) :]:
        if isinstance(node.op, Reading | Loop) or _counts_rows(node):
            return False
        if with_rows.intersection(node.inputs) or any(depends_on(size, _ROWS) for size in node.shape):
            if not _keeps_rows_apart(node, with_rows):
                return False
            with_rows.add(node)
    return with_rows.issuperset(graph.results.values())


def _has_rows(shape: Sizes) -> bool:
    return shape[:1] == (_ROWS,) and not any(depends_on(size, _ROWS) for size in shape[1:])


def _counts_rows(node: Node) -> bool:
    """Whether the op's own attributes change with the number of rows. Only a target shape may, and a view, which
    `mixes_rows` answers for."""
    may = isinstance(node.op, Reshape | Expand | OnMatrices)
    return not may and any(depends_on(size, _ROWS) for size in node.op.dims())


def _keeps_rows_apart(node: Node, with_rows: set[Node]) -> bool:
    if not _has_rows(node.shape):
        return False
    by_row = [x for index, x in enumerate(node.inputs) if not node.op.mixes_rows(node, index)]
    whole = [x for index, x in enumerate(node.inputs) if node.op.mixes_rows(node, index)]
    # An input without rows may be read row by row only if all rows read the same one.
    lined_up = all(x in with_rows or x.shape[:1] in ((), (1,)) for x in by_row)
    return bool(by_row) and lined_up and with_rows.isdisjoint(whole)
