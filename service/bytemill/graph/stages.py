"""Takes the decisions out of a graph, for one request, as far as the sizes that are known so far allow.

With every size known, that leaves the branches that the request takes. Otherwise the graph is cut in two: a *stage*
that computes the next found sizes, and the rest, which is cut in the same way once they have been read.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bytemill.binding.sizes import plain
from bytemill.errors import InvalidArgument
from bytemill.graph.ir.nodes import HIDDEN, Graph, Input, Node, Source, behind
from bytemill.graph.primitives.decisions import Choose, Reading, Refusal
from bytemill.graph.primitives.parts import Part
from bytemill.graph.sizes.dims import Dim, Size, Substitution, found_names

Outcomes = tuple[tuple[Node, bool], ...]


class Cut(NamedTuple):
    """The outputs of `stage` are inputs of `rest`, but for the `readings`, which give the found sizes of these names.

    `rest` also takes those of the stage's inputs that it needs. After the last stage, it is None.
    """

    stage: Graph
    readings: dict[str, tuple[str, ...]]
    rest: Graph | None


def has_decisions(graph: Graph) -> bool:
    return any(isinstance(node.op, Choose | Reading | Refusal) for node in graph.nodes())


def outcomes_for(graph: Graph, sizes: Mapping[str, Size]) -> Outcomes:
    """Which way each choice goes that the request is sure to meet, if these sizes decide it."""
    outcomes: dict[Node, bool] = {}
    seen: set[Node] = set()
    # A formula that is left over would pin traced sizes, so each condition is first tried on plain ones.
    with_sizes, with_numbers = Substitution(sizes), Substitution({name: plain(size) for name, size in sizes.items()})
    # A refusal explains more than the error of a shape that has the same cause, so hidden outputs go first.
    pending = [*graph.results.values(), *reversed([y for name, y in graph.outputs.items() if name.startswith(HIDDEN)])]
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            if isinstance(node.op, Refusal):
                raise InvalidArgument(node.op.message)
            if not isinstance(node.op, Choose):
                pending += node.inputs
            elif not isinstance(with_numbers(node.op.condition), Dim):
                outcomes[node] = bool(with_sizes(node.op.condition))
                pending.append(_chosen(node, outcomes))
    return tuple(outcomes.items())


def cut(graph: Graph, outcomes: Outcomes) -> Cut:
    """The graphs keep their formulas, so they serve all sizes that have these outcomes."""
    graph = _pruned(graph, dict(outcomes))
    nodes = graph.nodes()
    unread = {name for node in nodes if isinstance(node.op, Reading) for name in node.op.names}
    if not unread:
        return Cut(graph, {}, None)
    waiting: set[Node] = set()
    for node in nodes:
        needs_sizes = any(not unread.isdisjoint(found_names(size)) for size in node.op.dims())
        if needs_sizes or isinstance(node.op, Choose) or not waiting.isdisjoint(node.inputs):
            waiting.add(node)
    ready = {name: y for name, y in graph.outputs.items() if isinstance(y.op, Reading) and y not in waiting}
    assert ready, "the first reading depends on no other"
    outputs = {name: y.inputs[0] for name, y in ready.items()}
    done = {node for node in behind(outputs.values()) if not isinstance(node.op, Source)}
    done |= {node for node in nodes if isinstance(node.op, Part) and node.inputs[0] in done}

    later = {name: y for name, y in graph.outputs.items() if name not in ready}
    new: dict[Node, Node] = {}
    for node in behind(later.values(), lambda node: () if node in done else node.inputs):
        if node in done:
            outputs[name := f"{next(iter(ready))}.{len(outputs)}"] = node
            new[node] = Node(Input(name, node.dtype, node.shape), name=name)
        else:
            new[node] = node.with_inputs(new[x] for x in node.inputs)
    inputs = tuple(node for node in new.values() if isinstance(node.op, Input))
    readings = {name: y.op.names for name, y in ready.items() if isinstance(y.op, Reading)}
    return Cut(Graph(graph.inputs, outputs), readings, Graph(inputs, {name: new[y] for name, y in later.items()}))


def _chosen(node: Node, outcomes: Mapping[Node, bool]) -> Node:
    return node.inputs[0 if outcomes[node] else 1]


def _pruned(graph: Graph, outcomes: Mapping[Node, bool]) -> Graph:
    def sources_of(node: Node) -> Sequence[Node]:
        return [_chosen(node, outcomes)] if node in outcomes else node.inputs

    def sure_sources_of(node: Node) -> Sequence[Node]:
        return () if isinstance(node.op, Choose) and node not in outcomes else sources_of(node)

    sure = set(behind(graph.outputs.values(), sure_sources_of))
    new: dict[Node, Node] = {}
    for node in behind(graph.outputs.values(), sources_of):
        try:
            new[node] = (
                new[_chosen(node, outcomes)] if node in outcomes else node.with_inputs(new[x] for x in node.inputs)
            )
        except InvalidArgument as error:
            if node in sure:
                raise InvalidArgument(f"{node.name}: {error}") from None
            new[node] = node  # it lies in a branch that may never be taken, and raises again if it is
    outputs = {name: new[y] for name, y in graph.outputs.items()}
    needed = {name: y for name, y in outputs.items() if not (name.startswith(HIDDEN) and isinstance(y.op, Source))}
    return Graph(graph.inputs, needed)
