"""Takes the decisions out of a graph, for one request, as far as the sizes that are known so far allow.

With every size known, that leaves the branches that the request takes. Otherwise the graph is cut in two: a *stage*
that computes the next found sizes, and the rest, which is cut in the same way once they have been read.
A loop ends a stage too, which then computes the first values of the loop's variables.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from bytemill.binding.sizes import plain
from bytemill.errors import InvalidArgument
from bytemill.graph.ir.nodes import HIDDEN, Graph, Input, Node, Source, behind
from bytemill.graph.primitives.decisions import Choose, Reading, Refusal
from bytemill.graph.primitives.loops import VARIABLE, Loop, Result, sizes_found
from bytemill.graph.sizes.dims import Dim, Size, Substitution, found_names

Outcomes = tuple[tuple[Node, bool], ...]


class Cut(NamedTuple):
    """The outputs of `stage` are inputs of `rest`, but for the `readings`, which give the found sizes of these names.

    `rest` also takes those of the stage's inputs that it needs. After the last stage, it is None.
    A `loop` runs between the two. Its variables start as the stage's inputs and outputs of their names.
    """

    stage: Graph
    readings: dict[str, tuple[str, ...]]
    rest: Graph | None
    loop: Loop | None = None


def has_decisions(graph: Graph) -> bool:
    return any(isinstance(node.op, Choose | Reading | Refusal | Loop) for node in graph.nodes())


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
    unread = sizes_found(nodes)
    if not unread:
        return Cut(graph, {}, None)
    waiting: set[Node] = set()
    for node in nodes:
        needs_sizes = any(not unread.isdisjoint(found_names(size)) for size in node.op.dims())
        if needs_sizes or isinstance(node.op, Choose | Result) or not waiting.isdisjoint(node.inputs):
            waiting.add(node)
    ready = {name: y for name, y in graph.outputs.items() if isinstance(y.op, Reading | Loop) and y not in waiting}
    assert ready, "the first reading depends on no other"
    for name in [name for name, y in ready.items() if isinstance(y.op, Loop)][1:]:
        del ready[name]
    done = {node for node in behind(ready.values()) if not isinstance(node.op, Source)}
    outputs = {name: y.inputs[0] for name, y in ready.items() if isinstance(y.op, Reading)}
    readings = {name: y.op.names for name, y in ready.items() if isinstance(y.op, Reading)}
    new: dict[Node, Node] = {}

    def handed_on(node: Node) -> Node:
        """The input by which what follows the stage gets one of its tensors."""
        if node not in new and not isinstance(node.op, Input):
            outputs[name := f"{next(iter(ready))}.{len(outputs)}"] = node
            new[node] = _input_like(node, name)
        return new.get(node, node)

    loop = None
    for y in ready.values():
        if isinstance(y.op, Loop):
            starts = dict(zip(y.op.names, y.inputs, strict=True))
            outputs |= {name: x for name, x in starts.items() if name in y.op.changed}
            loop = _renamed(y.op, {name: handed_on(x).name for name, x in starts.items() if name not in y.op.changed})
            readings |= loop.readings

    results = {x: x.op.name for x in nodes if isinstance(x.op, Result) and loop and x.op.name in loop.changed}
    later = {name: y for name, y in graph.outputs.items() if name not in ready}
    rest: dict[Node, Node] = {}
    for node in behind(later.values(), lambda node: () if node in done or node in results else node.inputs):
        if node in results:
            rest[node] = _input_like(node, results[node])
        else:
            rest[node] = handed_on(node) if node in done else node.with_inputs(rest[x] for x in node.inputs)
    inputs = tuple(node for node in rest.values() if isinstance(node.op, Input))
    return Cut(
        Graph(graph.inputs, outputs), readings, Graph(inputs, {name: rest[y] for name, y in later.items()}), loop
    )


def _input_like(node: Node, name: str) -> Node:
    return Node(Input(name, node.dtype, node.shape), name=name)


def _renamed(loop: Loop, names: Mapping[str, str]) -> Loop:
    """What a loop only reads keeps the name that it has outside, and so is not copied."""
    inputs = {x: _input_like(x, names[x.name]) for x in loop.body.inputs if x.name in names}
    body = loop.body.rebuilt(lambda node, sources: inputs.get(node) or node.with_inputs(sources))
    return replace(loop, body=body, names=tuple(names.get(name, name) for name in loop.names))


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
    idle = {name for name, y in outputs.items() if isinstance(y.op, Source) and not name.startswith(VARIABLE)}
    return Graph(
        graph.inputs, {name: y for name, y in outputs.items() if not (name.startswith(HIDDEN) and name in idle)}
    )
