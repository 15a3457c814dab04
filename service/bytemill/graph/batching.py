"""A proof, from shapes, that requests can be joined along axis 0 and each get the answer it would get alone."""

from bytemill.errors import Error
from bytemill.graph.dims import Dim, depends_on, free_axis
from bytemill.graph.nodes import Graph, Measured, Node


def rows_are_independent(graph: Graph) -> bool:
    """Whether every tensor that follows from the inputs keeps their rows, and no others, on its axis 0."""
    firsts = [node.shape[0] for node in graph.inputs if node.shape and isinstance(node.shape[0], Dim)]
    if not graph.inputs or len(firsts) < len(graph.inputs):
        return False
    rows = free_axis(-1)
    try:
        graph = graph.bound({first.terms[0].name: rows for first in firsts})
    except Error:
        return False
    with_rows: set[Node] = set(graph.inputs)
    for node in graph.nodes():
        if isinstance(node.op, Measured) and any(depends_on(size, rows) for size in node.op.sizes):
            return False
        if with_rows.intersection(node.inputs) or any(depends_on(size, rows) for size in node.shape):
            keeps_rows = node.shape[:1] == (rows,) and not any(depends_on(size, rows) for size in node.shape[1:])
            if not keeps_rows or node.op.mixes_rows(node.inputs):
                return False
            with_rows.add(node)
    return with_rows.issuperset(graph.outputs.values())
