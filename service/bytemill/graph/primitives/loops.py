"""A loop, whose body is a graph of its own.

Like a decision, it is never a step: `graph/stages.py` ends a stage before it, and `runtime/stages.py` runs it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

from bytemill.graph.ir.lowering import Listing
from bytemill.graph.ir.nodes import HIDDEN, INT64, DType, Graph, Intermediate, MixesRows, Node, Type
from bytemill.graph.primitives.decisions import Reading
from bytemill.graph.sizes.dims import Dim, Size, Sizes, Term

VARIABLE = 2 * HIDDEN  # starts the name of a loop's variable


class Loop(Intermediate, MixesRows):
    """Sets the variables of these `names` to its inputs, and runs `body` while the found size `go` is not 0.

    The body's inputs are variables. Each of its outputs replaces the variable of its name or, if that is one of the
    `lists`, is appended to it. Before each turn and after the last, `readings` take found sizes from variables.
    """

    body: Graph
    names: tuple[str, ...]
    lists: tuple[str, ...]
    readings: tuple[tuple[str, tuple[str, ...]], ...]
    go: str

    @cached_property
    def found(self) -> tuple[str, ...]:
        return tuple(name for _, names in self.readings for name in names)

    @cached_property
    def changed(self) -> frozenset[str]:
        """The variables that a turn writes."""
        return frozenset(self.names).intersection(self.body.outputs)

    @cached_property
    def _outer_sizes(self) -> list[Dim]:
        return [Dim((Term(name),)) for name in sizes_needed(self.body) if name not in self.found]

    def dims(self) -> list[Dim]:
        return self._outer_sizes

    def bound(self, put_in: Callable[[Dim], Size]) -> Self:
        """Its body is bound for each turn."""
        return self

    def infer(self, inputs: Sequence[Node]) -> Type:
        return INT64, ()

    def describe(self, node: Node) -> Listing:
        return Listing("repeat", "none")


class Result(Intermediate, MixesRows):
    """(a Loop) -> the last value of one of its variables."""

    name: str
    dtype: DType
    shape: Sizes

    def infer(self, inputs: Sequence[Node]) -> Type:
        return self.dtype, self.shape


def sizes_found(nodes: Sequence[Node]) -> set[str]:
    """The names of the sizes that these nodes find."""
    ops = [node.op for node in nodes]
    read = {name for op in ops if isinstance(op, Reading) for name in op.names}
    return read.union(*(op.found for op in ops if isinstance(op, Loop)))


def sizes_needed(graph: Graph) -> list[str]:
    """The names of the sizes that must be known before a graph starts, in the order in which a program takes them."""
    nodes = graph.nodes()
    return sorted({name for node in nodes for size in node.op.dims() for name in size.names} - sizes_found(nodes))


def every_node(graph: Graph) -> Iterator[Node]:
    """The graph's nodes, and after each loop those of its body."""
    for node in graph.nodes():
        yield node
        if isinstance(node.op, Loop):
            yield from every_node(node.op.body)


def with_bodies(graph: Graph, change: Callable[[Graph], Graph]) -> Graph:
    """The graph in which `change` was applied to the body of each loop. It takes over the bodies' remarks."""
    loops = {x: replace(x.op, body=change(x.op.body)) for x in graph.nodes() if isinstance(x.op, Loop)}
    if not loops:
        return graph
    graph = graph.rebuilt(lambda x, inputs: Node(loops[x], inputs, x.name) if x in loops else x.with_inputs(inputs))
    return graph.with_remarks(*(remark for loop in loops.values() for remark in loop.body.remarks))
