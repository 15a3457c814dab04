"""Gathers the elementwise nodes that no layer absorbed into as few passes over memory as pays.

A pass from one byte tensor to another, such as a quantized hard-swish, runs as a lookup table.
"""

from collections import defaultdict

from bytemill.graph.ir.nodes import BYTE_TYPES, FLOAT32, Constant, Graph, Node
from bytemill.graph.primitives.elementwise import Cast, Dequantize, Elementwise, Quantize
from bytemill.graph.primitives.maps import Fused, Member

MAX_MEMBERS = 20
# Any other type wraps or rounds only when it is stored, so it ends a map.
_WHOLE_IN_LANES = ("bool", "float32", "int32", "float64", "int64")


def fuse_elementwise(graph: Graph) -> Graph:
    graph = graph.rebuilt(_with_own_widening)
    groups = _group(graph)
    new: dict[Node, Node] = {}
    for node in graph.nodes():
        if node in groups:
            op, inputs = _fused(groups[node])
            names = (member.name for member in groups[node] if not isinstance(member.op, Dequantize))
            new[node] = Node(op, (new[x] for x in inputs), next(names, node.name))
        elif not isinstance(node.op, Elementwise):
            new[node] = Node(node.op, (new[x] for x in node.inputs), node.name)
    return graph.mapped(new)


def _widens(node: Node) -> bool:
    return isinstance(node.op, Dequantize | Cast) and node.dtype == FLOAT32 and node.inputs[0].dtype.itemsize < 4


def _with_own_widening(node: Node, inputs: tuple[Node, ...]) -> Node:
    """Reading a narrow tensor twice costs less than writing it out in float32."""
    if isinstance(node.op, Elementwise):
        inputs = tuple(Node(x.op, x.inputs, x.name) if _widens(x) else x for x in inputs)
    return node.with_inputs(inputs)


def _is_literal(node: Node) -> bool:
    return isinstance(node.op, Constant) and not node.rank


def _tabulated(nodes: list[Node]) -> set[Node]:
    """The elementwise nodes that are functions of one byte tensor alone."""
    sources: dict[Node, Node] = {}
    for node in nodes:
        if isinstance(node.op, Elementwise):
            origins = {sources.get(x, x) for x in node.inputs if not _is_literal(x)}
            if len(origins) == 1 and (origin := origins.pop()).dtype in BYTE_TYPES:
                sources[node] = origin
    return set(sources)


def _group(graph: Graph) -> dict[Node, list[Node]]:
    """Each pass's result, with its nodes in running order."""
    nodes, users, outputs = graph.nodes(), graph.readers(), set(graph.outputs.values())
    tabulated = _tabulated(nodes)
    roots: dict[Node, Node] = {}
    groups: dict[Node, list[Node]] = defaultdict(list)
    for node in reversed(nodes):
        if isinstance(node.op, Elementwise):
            root, *others = {roots.get(user) for user in users[node]} or {None}
            fits = root and not others and node not in outputs and len(groups[root]) < MAX_MEMBERS
            roots[node] = root if root and fits and _pays_to_join(node, root, tabulated) else node
            groups[roots[node]].insert(0, node)
    return groups


def _pays_to_join(node: Node, root: Node, tabulated: set[Node]) -> bool:
    if node.shape != root.shape:  # it would be computed again for each element that it is broadcast to
        return False
    if _lanes(node) != _lanes(root):
        return False
    if isinstance(node.op, Quantize):
        return node not in tabulated or (root in tabulated and root.dtype in BYTE_TYPES)
    return node.dtype.name in _WHOLE_IN_LANES


def _lanes(node: Node) -> str:
    assert isinstance(node.op, Elementwise)
    return node.op.lanes([x.dtype for x in node.inputs])


def _fused(members: list[Node]) -> tuple[Fused, list[Node]]:
    inputs = list(dict.fromkeys(x for member in members for x in member.inputs if x not in members))
    numbered = inputs + members
    numbered_members = (
        Member(member.op, tuple(map(numbered.index, member.inputs)), member.dtype)
        for member in members
        if isinstance(member.op, Elementwise)
    )
    return Fused(tuple(numbered_members)), inputs
