"""Computes only the token that is kept, where a classifier reads the first token of its last layer.

Everything after that layer's attention works on each token alone, so the selection moves ahead of it. That saves about
three quarters of the layer, and changes no bits.
"""

from collections import defaultdict

from bytemill.graph.builders import build
from bytemill.graph.builders.folding import is_constant
from bytemill.graph.ir.nodes import Graph, Node
from bytemill.graph.primitives.elementwise import Function
from bytemill.graph.primitives.gather import Gather
from bytemill.graph.primitives.movement import Slice
from bytemill.graph.primitives.normalization import Normalize
from bytemill.graph.primitives.product import Product

_TOKENS = 1  # the axis, in [batch, tokens, width]


def _selects_one_token(node: Node) -> bool:
    match node:
        case Node(Gather(axis), (x, index)):
            return axis == _TOKENS and x.rank == 3 and index.rank < 2 and build.scalar_of(index) == 0
        case Node(Slice(bounds)):
            return bounds == (None, (0, 1, 1), None)
    return False


def _token_inputs(node: Node) -> tuple[Node, ...] | None:
    """The inputs of which each token of the node reads only its own, or None if tokens affect each other."""
    match node.op:
        case Normalize():
            return node.inputs[:1]
        case Product() as op if not (op.window.kernel or op.couples_rows):
            return node.inputs
        case Function():
            varying = tuple(x for x in node.inputs if x.rank and x.shape[_TOKENS] != 1)
            return (
                varying
                if all(x.shape[_TOKENS] == node.shape[_TOKENS] and not is_constant(x) for x in varying)
                else None
            )
    return None


def keep_one_token(graph: Graph) -> Graph:
    nodes = graph.nodes()
    users = defaultdict(list)
    for node in nodes:
        for source in node.inputs:
            users[source].append(node)
    outputs, selections = set(graph.outputs.values()), set(filter(_selects_one_token, nodes))
    narrowed: dict[Node, tuple[Node, ...]] = {}  # with the inputs that must be narrowed for them
    for node in reversed(nodes):
        is_unread = (
            node.rank == 3
            and node not in outputs
            and all(user in selections or node in narrowed.get(user, ()) for user in users[node])
        )
        if is_unread and (inputs := _token_inputs(node)):
            narrowed[node] = inputs
    if not any(isinstance(node.op, Product) for node in narrowed):
        return graph
    new: dict[Node, Node] = {}
    first_tokens: dict[Node, Node] = {}
    for node in nodes:
        for x in narrowed.get(node, ()):
            if x not in first_tokens:
                first_tokens[x] = new[x] if x in narrowed else build.slice_axis(new[x], _TOKENS, 0, 1)
        sources = (first_tokens[x] if x in narrowed.get(node, ()) else new[x] for x in node.inputs)
        new[node] = Node(node.op, sources, node.name)
    return graph.mapped(new)
