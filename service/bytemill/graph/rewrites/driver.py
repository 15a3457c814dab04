"""Applies rules to a graph. A rule maps a node to an equal one, or to None where it does not apply.

Nodes never change, so a rule cannot break another user of a node. It looks at `users`, which counts how often each
node is read, only to avoid computing a tensor twice.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

from bytemill.graph.ir.nodes import Graph, Node, named

Users = Mapping[Node, int]
Rule = Callable[[Node, Users], Node | None]
Phase = Callable[[Graph], Graph]


def rules(*listed: Rule, rounds: int = 1) -> Phase:
    return lambda graph: rewrite(graph, *listed, rounds=rounds)


def users_in(graph: Graph) -> Users:
    return Counter([*graph.outputs.values(), *[source for node in graph.nodes() for source in node.inputs]])


def rewrite(graph: Graph, *rules: Rule, rounds: int = 1) -> Graph:
    """Offer each node that has inputs to each rule, inputs first. Further rounds run only while something changes."""
    for _ in range(rounds):
        readers = users_in(graph)
        users: dict[Node, int] = defaultdict(lambda: 1)  # a node that a rule has just made has one
        new: dict[Node, Node] = {}
        has_changed = False
        for old in graph.nodes():
            node = old.with_inputs(map(new.__getitem__, old.inputs)) if has_changed else old
            users[node] = readers[old]
            if old.inputs:
                with named(old.name):
                    for rule in rules:
                        if replacement := rule(node, users):
                            users[replacement] += users[node] - 1
                            node = replacement
                has_changed = has_changed or node is not old
            new[old] = node
        if not has_changed:
            break
        graph = graph.mapped(new)
    return graph
