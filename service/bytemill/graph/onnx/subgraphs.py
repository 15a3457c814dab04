"""The structure of an ONNX graph whose nodes may hold graphs of their own, as an If holds its branches."""

from collections.abc import Container, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter

from onnx import FunctionProto, GraphProto, NodeProto

from bytemill.errors import UnsupportedModel

GraphOrFunction = GraphProto | FunctionProto


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def op_type_of(node: NodeProto) -> str:
    return (f"{node.domain}.{node.op_type}" if domain_of(node.domain) else f"{node.op_type}")[:200]


def name_of(node: NodeProto) -> str:
    return str(node.name or next(iter(node.output), ""))[:200]


def title_of(node: NodeProto) -> str:
    """How messages refer to a node."""
    return f"{op_type_of(node)} {name_of(node)!r}"


def subgraphs_of(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def graphs_in(graph: GraphOrFunction) -> Iterator[GraphOrFunction]:
    """The graph or function itself, and those within it at any depth. Protobuf limits that depth."""
    yield graph
    for node in graph.node:
        for subgraph in subgraphs_of(node):
            yield from graphs_in(subgraph)


def nodes_in(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those of their subgraphs at any depth."""
    for node in nodes:
        yield node
        for subgraph in subgraphs_of(node):
            yield from nodes_in(subgraph.node)


def reads_of(node: NodeProto) -> list[str]:
    """The tensors that a node reads: its inputs, and those that its subgraphs take from the graphs around them."""
    return [*filter(None, node.input), *(name for graph in subgraphs_of(node) for name in outer_reads_of(graph))]


def outer_reads_of(graph: GraphProto) -> list[str]:
    own = _given_to(graph).union(*(inner.output for inner in graph.node))
    read = [name for inner in graph.node for name in reads_of(inner)] + [entry.name for entry in graph.output]
    return [name for name in dict.fromkeys(read) if name not in own]


def origins_of(graph: GraphProto) -> list[str]:
    """The names of a graph's outputs, from before any Identity."""
    origins: dict[str, str] = {}
    for node in graph.node:
        if op_type_of(node) == "Identity" and node.input and node.output:
            origins[node.output[0]] = origins.get(node.input[0], node.input[0])
    return [origins.get(entry.name, entry.name) for entry in graph.output]


def _given_to(graph: GraphProto) -> set[str]:
    return {entry.name for entry in graph.input} | {entry.name for entry in graph.initializer}


def running_order(graph: GraphProto, outer: Container[str] = ()) -> list[NodeProto]:
    """The nodes that the outputs need, each after those it reads from. `outer` has the tensors around a subgraph."""
    nodes, given = list(graph.node), _given_to(graph)
    makers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in makers or name in given:
                raise UnsupportedModel(f"the tensor {name!r} is defined twice")
            makers[name] = index
    sources: dict[int, list[int]] = {}
    pending = [entry.name for entry in graph.output]
    while pending:
        name = pending.pop()
        if name not in makers and name not in given and name not in outer:
            raise UnsupportedModel(f"the tensor {name!r} is used, but nothing defines it")
        if name in makers and makers[name] not in sources:
            names = reads_of(nodes[makers[name]])
            sources[makers[name]] = [makers[source] for source in names if source in makers]
            pending += names
    if all(source < index for index in sources for source in sources[index]):
        return [nodes[index] for index in sorted(sources)]
    try:
        return [nodes[index] for index in TopologicalSorter(sources).static_order()]
    except CycleError as error:
        raise UnsupportedModel(f"the graph has a cycle through {title_of(nodes[error.args[1][0]])}") from None
