"""Fits reductions to their kernel, which takes axes that lie together, and can run the map before it as it goes."""

from dataclasses import replace

from bytemill.graph.builders.build_reductions import neighbouring_runs
from bytemill.graph.ir.nodes import Node
from bytemill.graph.primitives.along_axes import Reduce
from bytemill.graph.primitives.maps import Fused
from bytemill.graph.rewrites.driver import Users


def split_reduction(node: Node, users: Users) -> Node | None:
    """Axes that were neighbours in the file need not be once the tensor is channels-last."""
    match node:
        case Node(Reduce(kind, axes), (x,)) if len(runs := neighbouring_runs(x, axes)) > 1:
            for run in reversed(runs):
                x = Node(Reduce(kind, run), [x])
            return x
    return None


def reduce_map(node: Node, users: Users) -> Node | None:
    match node:
        case Node(Reduce(source=None) as op, (Node(Fused() as source) as x,)) if users[x] == 1:
            return Node(replace(op, source=source), x.inputs)
    return None
