"""Says why what looks like an attention or a normalization was not recognized, for `bytemill inspect`.

Each reason comes from asking the rule itself where it stops, so the two cannot disagree.
"""

from collections.abc import Callable
from itertools import pairwise

from bytemill.graph.ir.nodes import FLOAT32, Graph, Node
from bytemill.graph.ir.problems import Problems
from bytemill.graph.primitives.along_axes import Reduce, Softmax
from bytemill.graph.primitives.on_matrices import MatMul
from bytemill.graph.rewrites.attention import scores_behind, scores_of, softmax_behind
from bytemill.graph.rewrites.driver import Users, users_in
from bytemill.graph.rewrites.matching import SQUARE_ROOTS, function_of
from bytemill.graph.rewrites.polynomials import operands_behind
from bytemill.graph.rewrites.spelled_out import norm_around, without_highest
from bytemill.graph.sizes.dims import Dim

_MOST_SEARCHED = 40


def explain_unfused(graph: Graph) -> Graph:
    users, problems = users_in(graph), Problems()
    for node in graph.nodes():
        if isinstance(node.op, MatMul) and (reason := _of_attention(node.inputs[0], users)):
            problems.add(f"attention at {node.name}", f"not fused, because {reason}")
        elif function_of(node) == "div" and (reason := _of_norm(node.inputs[1])):
            problems.add(f"normalization at {node.name}", f"not fused, because {reason}")
    return graph.with_remarks(*problems.sentences())


def _of_attention(weights: Node, users: Users) -> str | None:
    after = _way_from(Softmax, weights)
    before = after and _way_from(MatMul, without_highest(after[0].inputs[0], after[0].rank - 1))
    if not before:
        return None
    if scores_behind(after[0], users):
        return f"its weights {_obstacle(after, lambda node: softmax_behind(node, users)[0], users)}"
    return f"its scores {_obstacle(before, lambda node: scores_of(node, users, 0), users)}"


def _obstacle(way: list[Node], recognize: Callable[[Node], object], users: Users) -> str:
    steps = (node for source, node in pairwise(way) if recognize(source) and not recognize(node) and users[source] == 1)
    return next((f"go through {node.name.partition(' ')[0]}" for node in steps), "are also read elsewhere")


def _way_from(kind: type, node: Node) -> list[Node]:
    """The nodes from the nearest op of this kind up to `node`, if there is one close behind it."""
    ways, seen = [[node]], {node}
    for way in ways:
        if isinstance(way[0].op, kind):
            return way
        if len(ways) < _MOST_SEARCHED and not isinstance(way[0].op, MatMul):
            ways += [[x, *way] for x in way[0].inputs[:3] if x not in seen]
            seen.update(way[0].inputs[:3])
    return []


def _of_norm(divisor: Node) -> str | None:
    root = next((node for node in operands_behind(divisor) if function_of(node) in SQUARE_ROOTS), None)
    total = root and next((node for node in operands_behind(root.inputs[0]) if isinstance(node.op, Reduce)), None)
    if not root or not total or not isinstance(total.op, Reduce):
        return None
    if root.dtype != FLOAT32:
        return f"it computes in {root.dtype}"
    if len(total.op.axes) > 1:
        return "it reduces several axes"
    if norm_around(root):
        return "its result is not its input divided by the root, with a constant gain and bias"
    if total.op.kind == "sum" and isinstance(total.inputs[0].shape[total.op.axes[0]], Dim):
        return "it sums an axis of free size"
    return "what is under its root is not a variance or a mean square, plus a constant"
