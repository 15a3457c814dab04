"""Applies rules to a graph. A rule maps a node to an equal one, or to None where it does not apply.

Nodes never change, so a rule cannot break another user of a node. It checks `users` only to avoid doing work twice.
"""

from collections import Counter
from collections.abc import Callable

from bytemill.graph.nodes import Graph, Node

Rule = Callable[[Node], Node | None]


def rewrite(graph: Graph, *rules: Rule, rounds: int = 1) -> Graph:
    """Offer each node to each rule, inputs first. Further rounds run only while something changes."""
    for _ in range(rounds):
        nodes = graph.nodes()
        users = Counter([*graph.outputs.values(), *(source for node in nodes for source in node.inputs)])
        new: dict[Node, Node] = {}
        for old in nodes:
            inputs = tuple(new[source] for source in old.inputs)
            node = old if inputs == old.inputs else Node(old.op, inputs, old.name)
            node.users = users[old]
            for rule in rules:
                if replacement := rule(node):
                    replacement.users += node.users - 1
                    node = replacement.label(old.name)
            new[old] = node
        graph = graph.mapped(new)
        if all(node is old for old, node in new.items()):
            break
    return graph
