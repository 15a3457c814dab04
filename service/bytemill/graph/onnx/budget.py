"""Bounds the time and memory that a load takes, since a small file can describe a very large graph."""

import math
from collections.abc import Iterable

from bytemill.errors import UnsupportedModel
from bytemill.graph.builders.folding import is_constant
from bytemill.graph.ir.nodes import Node
from bytemill.graph.sizes.dims import Term, in_order, known

# All nodes together may read and make this many constant elements, plus so many for each byte of the files.
BASE_ELEMENTS, ELEMENTS_PER_BYTE = 2**26, 16
MAX_PRIMITIVES = 50_000
MAX_REPEATS = 50_000

# How many of each take about as long to rewrite, plan and store as one plain primitive does.
_PIECES_PER_PRIMITIVE, _TERMS_PER_PRIMITIVE = 8, 4


class Budget:
    """What is left for a model of `stored_bytes`. Spending more raises UnsupportedModel."""

    def __init__(self, stored_bytes: int) -> None:
        self._stored_bytes = stored_bytes
        self._most_elements = BASE_ELEMENTS + ELEMENTS_PER_BYTE * stored_bytes
        self._elements = 0
        self._primitives = 0.0
        self._repeats = 0
        self._counted: set[Node] = set()
        self._counted_terms: set[Term] = set()

    def repeat(self, count: int) -> None:
        """Count work that is done for each way through the branches, even if it makes nothing new."""
        self._repeats += count
        if self._repeats > MAX_REPEATS:
            raise UnsupportedModel(f"its branches unfold to more than the limit of {MAX_REPEATS:,} nodes")

    def read(self, nodes: Iterable[Node]) -> None:
        """Each reader of a constant may fold or pack all of it."""
        self._elements += sum([math.prod(known(node.shape)) for node in nodes if is_constant(node)])
        if self._elements > self._most_elements:
            raise UnsupportedModel(
                f"folding and packing its constants would pass the limit of {self._most_elements:,} elements "
                f"for a model of {self._stored_bytes:,} bytes"
            )

    def make(self, nodes: Iterable[Node]) -> None:
        """Count these nodes, and those behind them that are new too."""
        pending = list(nodes)
        while pending:
            node = pending.pop()
            if node not in self._counted:
                self._counted.add(node)
                if is_constant(node):
                    self._elements += math.prod(known(node.shape))
                else:
                    self._primitives += self._weight(node)
                pending += node.inputs
        # Each limit stays passed, even if a branch took its error for its own.
        self.repeat(0)
        self.read([])
        if self._primitives > MAX_PRIMITIVES:
            raise UnsupportedModel(f"its nodes expand to more than the limit of {MAX_PRIMITIVES:,} primitive steps")

    def _weight(self, node: Node) -> float:
        dims, terms = node.op.dims(), self._counted_terms
        earlier = len(terms)
        for term in in_order(dims, terms):
            terms.add(term)
        pieces = node.op.piece_count(node) + sum(len(dim.terms) for dim in dims)
        return max(1, pieces / _PIECES_PER_PRIMITIVE) + (len(terms) - earlier) / _TERMS_PER_PRIMITIVE
