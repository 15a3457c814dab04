"""Computes only the token that is kept, where a classifier reads one token of its last layer.

Everything after that layer's attention works on each token alone, so the selection moves ahead of it. That saves about
three quarters of the layer, and changes no bits.
"""

from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant, is_constant
from bytemill.graph.ir.nodes import FLOAT32, INT64, Graph, Node
from bytemill.graph.primitives.elementwise import Function
from bytemill.graph.primitives.indexing import Gather
from bytemill.graph.primitives.movement import Reshape, Slice
from bytemill.graph.primitives.normalization import Normalize
from bytemill.graph.primitives.pooling import SequencePool
from bytemill.graph.primitives.product import Product

_TOKENS = -2  # the axis, in [..., tokens, width]


def _selects_one_token(node: Node) -> bool:
    match node:
        case Node(Gather(1), (x, index)):
            return x.rank == 3 and index.rank < 2 and build.scalar_of(index) == 0
        case Node(Slice(bounds)):
            return bounds == (None, (0, 1, 1), None)
    return isinstance(node.op, SequencePool) and node.op.mode in ("first", "last")


def _selected(x: Node, selection: Node) -> Node:
    """The tokens of x that the selection would take, still on their own axis."""
    if not isinstance(selection.op, SequencePool):
        return build.slice_axis(x, x.rank + _TOKENS, 0, 1)
    rows = Node(selection.op, [build.reshape(x, x.shape[_TOKENS:]), selection.inputs[1]], selection.name)
    return build.with_rank(rows, x.rank)


def _token_inputs(node: Node) -> tuple[Node, ...] | None:
    """The inputs of which each token of the node reads only its own, or None if tokens affect each other."""
    match node.op:
        case Normalize():
            return node.inputs[:1]
        case Product() as op if not (op.window.kernel or op.couples_rows):
            return node.inputs
        case Reshape() if node.shape[_TOKENS:] == node.inputs[0].shape[_TOKENS:]:
            return node.inputs
        case Slice(bounds) if not any(bounds[:-1]):  # the halves of a gated block
            return node.inputs
        case Function():
            varying = tuple(x for x in node.inputs if x.rank and x.shape[_TOKENS] != 1)
            if all(x.shape[_TOKENS] == node.shape[_TOKENS] and not is_constant(x) for x in varying):
                return varying
    return None


def keep_one_token(graph: Graph) -> Graph:
    readers, outputs = graph.readers(), set(graph.outputs.values())
    selections = list(filter(_selects_one_token, readers))
    is_pool = any(isinstance(node.op, SequencePool) for node in selections)
    if not selections or (is_pool and (len(selections) > 1 or selections[0].inputs[1] not in graph.inputs)):
        return graph
    narrowed: dict[Node, tuple[Node, ...]] = {node: node.inputs[:1] for node in selections}
    for node in reversed(readers):  # each with the inputs that must be narrowed for it
        is_unread = node not in outputs and all(node in narrowed.get(user, ()) for user in readers[node])
        inputs = _token_inputs(node) if is_unread and node.rank > 1 else None
        if inputs and (not is_pool or all(x.dtype == FLOAT32 for x in inputs)):
            narrowed[node] = inputs
    if not any(isinstance(node.op, Product) for node in narrowed):
        return graph
    selected: dict[Node, Node] = {}

    def narrow(node: Node, inputs: tuple[Node, ...]) -> Node:
        if node not in narrowed:
            return node.with_inputs(inputs)
        new = dict(zip(node.inputs, inputs, strict=True))
        for x in narrowed[node]:
            if x not in selected:
                selected[x] = new[x] if x in narrowed and x not in selections else _selected(new[x], selections[0])
            new[x] = selected[x]
        first = new[node.inputs[0]]
        if isinstance(node.op, Reshape):
            return build.reshape(first, node.shape[:_TOKENS] + first.shape[_TOKENS:])
        if isinstance(node.op, SequencePool):  # an empty sequence still gets the pool's own value
            is_filled = build.apply("less", constant(0, INT64), build.sequence_lengths(inputs[1]))
            return build.where(build.reshape(is_filled, (first.shape[0], 1)), first, node.op.pad_value)
        return Node(node.op, map(new.__getitem__, node.inputs), node.name)

    return graph.rebuilt(narrow)
