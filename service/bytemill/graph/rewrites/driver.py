"""Applies rules to a graph. A rule maps a node to an equal one, or to None where it does not apply.

Nodes never change, so a rule cannot break another user of a node. It looks at `users`, which counts how often each
node is read, only to avoid computing a tensor twice.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

from bytemill.graph.nodes import Graph, Node, named

Users = Mapping[Node, int]
Rule = Callable[[Node, Users], Node | None]


def rewrite(graph: Graph, *rules: Rule, rounds: int = 1) -> Graph:
    """Offer each node to each rule, inputs first. Further rounds run only while something changes."""
    for _ in range(rounds):
        nodes = graph.nodes()
        readers = Counter([*graph.outputs.values(), *(source for node in nodes for source in node.inputs)])
        users: dict[Node, int] = defaultdict(lambda: 1)  # a node that a rule has just made has one
        new: dict[Node, Node] = {}
        for old in nodes:
            inputs = tuple(new[source] for source in old.inputs)
            node = old if inputs == old.inputs else Node(old.op, inputs, old.name)
            users[node] = readers[old]
            with named(old.name):
                for rule in rules:
                    if replacement := rule(node, users):
                        users[replacement] += users[node] - 1
                        node = replacement
            new[old] = node
        graph = graph.mapped(new)
        if all(node is old for old, node in new.items()):
            break
    return graph
