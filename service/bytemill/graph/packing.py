"""The last pass over a graph, which puts all weights into the form that kernels read."""

from dataclasses import replace

from bytemill.errors import Error
from bytemill.graph.ir.nodes import Graph, Node
from bytemill.graph.ir.problems import Problems
from bytemill.graph.primitives.loops import with_bodies


def pack(graph: Graph) -> Graph:
    """Unless the caller still holds the graph, each layer's weights are freed as soon as they are packed."""
    graph = with_bodies(graph, pack)
    numbers = {node: number for number, node in enumerate(graph.nodes())}
    waiting = [(node.op, [numbers[x] for x in node.inputs], node.name) for node in reversed(numbers)]
    input_count, outputs = len(graph.inputs), {name: numbers[node] for name, node in graph.outputs.items()}
    graph = replace(graph, inputs=(), outputs={})
    numbers.clear()
    new: list[Node] = []
    problems = Problems()
    while waiting:
        op, sources, name = waiting.pop()
        node = Node(op, [new[number] for number in sources], name)
        try:
            packed = op.packed(node)
            node = node if packed is op else Node(packed, node.inputs, name)
        except Error as error:
            problems.add(name, str(error))
        new.append(node)
    problems.raise_any()
    return replace(graph, inputs=tuple(new[:input_count]), outputs={name: new[at] for name, at in outputs.items()})
