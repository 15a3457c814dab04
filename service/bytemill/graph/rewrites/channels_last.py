"""Keeps activations channels-last, by putting every transpose off until an op cannot do without it.

Each convolution and pool arrives between two transposes. The one after it is carried past the ops that follow,
and cancels against the one before the next.
"""

import math
from itertools import accumulate, pairwise
from operator import mul
from typing import NamedTuple

from bytemill.graph.builders import build
from bytemill.graph.builders.folding import is_constant
from bytemill.graph.ir.nodes import Graph, Node, Order, named
from bytemill.graph.primitives.along_axes import Extent
from bytemill.graph.primitives.movement import Reshape, Transpose
from bytemill.graph.sizes.dims import Dim, Sizes


class _Deferred(NamedTuple):
    """Stands for `stored.transpose(order)`."""

    stored: Node
    order: Order

    @property
    def is_plain(self) -> bool:
        return list(self.order) == sorted(self.order)


def sink_transposes(graph: Graph) -> Graph:
    sinker = _Sinker()
    for node in graph.nodes():
        with named(node.name):
            sinker.deferred[node] = sinker.visit(node)
    return graph.mapped({node: sinker.actual(node) for node in (*graph.inputs, *graph.outputs.values())})


class _Sinker:
    def __init__(self) -> None:
        self.deferred: dict[Node, _Deferred] = {}
        self.made: dict[_Deferred, Node] = {}

    def transposed(self, node: Node, order: Order) -> _Deferred:
        stored, earlier = self.deferred[node]
        return _Deferred(stored, tuple(earlier[axis] for axis in order))

    def actual(self, node: Node, order: Order | None = None) -> Node:
        """A real tensor that equals `node`, transposed by `order`."""
        wanted = self.transposed(node, order) if order and node.rank else self.deferred[node]
        if wanted not in self.made:
            with named(node.name):
                self.made[wanted] = build.transpose(*wanted)
        return self.made[wanted]

    def visit(self, node: Node) -> _Deferred:
        plain = tuple(range(node.rank))
        if not node.inputs or is_constant(node):
            return _Deferred(node, plain)
        if isinstance(node.op, Transpose):
            return self.transposed(node.inputs[0], node.op.order)
        if isinstance(node.op, Extent):
            return _Deferred(Node(node.op, [self.deferred[node.inputs[0]].stored]), plain)
        if isinstance(node.op, Reshape) and not self.deferred[node.inputs[0]].is_plain:
            return self.reshape(node.inputs[0], node.shape)
        order = self.leading_order(node)
        if order and (op := node.op.permuted(build.inverse(order))):
            return _Deferred(Node(op, [self.actual(x, build.inverse(order)) for x in node.inputs]), order)
        return _Deferred(Node(node.op, map(self.actual, node.inputs)), plain)

    def leading_order(self, node: Node) -> Order | None:
        """The deferred order of a full-sized input, if there is one: it would cost most to transpose."""
        data = [x for x in node.inputs if x.rank == node.rank and not is_constant(x)]
        candidates = [self.deferred[x] for x in [x for x in data if x.shape == node.shape] or data]
        if any(candidate.is_plain for candidate in candidates):
            # One that has been transposed already costs nothing more. Without this, a transformer's residual sums
            # would all follow a resized table of positions, with two transposes for each.
            candidates = [candidate for candidate in candidates if candidate not in self.made]
        return next((candidate.order for candidate in candidates if not candidate.is_plain), None)

    def reshape(self, x: Node, shape: Sizes) -> _Deferred:
        """Axes that split or merge together must be stored together, but such groups can lie in any order."""
        position = self.deferred[x].order

        def place(axes: list[int]) -> int:
            """A group goes where its longest axis lies, so that a block of pixels never drags the channels along."""
            lengths = {axis: math.inf if isinstance(size := x.shape[axis], Dim) else size for axis in axes}
            return position[max(axes, key=lengths.__getitem__)] if axes else 0

        groups = sorted(_groups(x.shape, shape), key=lambda pair: place(pair[0]))
        source = _with_unit_axes([axis for before, _ in groups for axis in before], x.rank)
        target = _with_unit_axes([axis for _, after in groups for axis in after], len(shape))
        stored = build.reshape(self.actual(x, source), [shape[axis] for axis in target])
        return _Deferred(stored, build.inverse(target))


def _groups(before: Sizes, after: Sizes) -> list[tuple[list[int], list[int]]]:
    """The runs of axes that hold the same elements before and after a reshape, without those of size 1."""
    old, new = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (before, after))
    old_totals = list(accumulate((before[axis] for axis in old[:-1]), mul))
    new_totals = list(accumulate((after[axis] for axis in new[:-1]), mul))
    shared = [total for total in old_totals if total in new_totals and total != 0]
    cuts = [(old_totals.index(total) + 1, new_totals.index(total) + 1) for total in shared]
    return [(old[a:b], new[c:d]) for (a, c), (b, d) in pairwise([(0, 0), *cuts, (len(old), len(new))])]


def _with_unit_axes(axes: list[int], rank: int) -> Order:
    missing = [axis for axis in range(rank) if axis not in axes]
    return (0, *axes, *missing[1:]) if 0 in missing else (*axes, *missing)
