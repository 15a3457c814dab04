"""The last pass over a graph, which puts all weights into the form that kernels read."""

from bytemill.errors import Error
from bytemill.graph.ir.nodes import Graph, Node
from bytemill.graph.ir.problems import Problems


def pack(graph: Graph) -> Graph:
    new: dict[Node, Node] = {}
    problems = Problems()
    for node in graph.nodes():
        op = node.op
        try:
            op = op.packed(node)
        except Error as error:
            problems.add(node.name, str(error))
        new[node] = Node(op, map(new.__getitem__, node.inputs), node.name)
    problems.raise_any()
    return graph.mapped(new)
