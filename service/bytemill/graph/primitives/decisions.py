"""Primitives for what is decided only with a request: which branch it takes, and sizes that follow from its values.

None of them runs. `graph/stages.py` takes them out of the graph before it is planned.
"""

from collections.abc import Sequence
from typing import NoReturn

from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Listing
from bytemill.graph.ir.nodes import INT64, Intermediate, MixesRows, Node, Op, Order, Source, Type
from bytemill.graph.sizes.dims import Size, formula


class Choose(Intermediate):
    """(yes, no) -> the one that `condition` picks. Nothing that only the other needs is computed, or even checked.

    If it `is_split`, no operator can take it as one tensor: the two differ in rank, or their values are wanted at load.
    Its readers are then translated once for each, so only the graph's outputs are ever split.
    """

    condition: Size
    is_split: bool = False

    def infer(self, inputs: Sequence[Node]) -> Type:
        yes, no = inputs
        if yes.dtype != no.dtype:
            raise InvalidArgument(f"one branch gives {yes.dtype} and the other {no.dtype}")
        if yes.rank != no.rank:
            return yes.dtype, max(yes.shape, no.shape, key=len)
        pairs = zip(yes.shape, no.shape, strict=True)
        return yes.dtype, tuple(a if a == b else formula("where", self.condition, a, b) for a, b in pairs)

    def permuted(self, order: Order) -> Op | None:
        return None if self.is_split else self

    def mixes_rows(self, node: Node, index: int) -> bool:
        return self.is_split

    def describe(self, node: Node) -> Listing:
        return Listing("choose a branch", "none")


class Reading(Intermediate, MixesRows):
    """(int64 or float64 numbers) -> the same. Once computed, each is the value of the found size of that name."""

    names: tuple[str, ...]

    def infer(self, inputs: Sequence[Node]) -> Type:
        return inputs[0].dtype, inputs[0].shape

    def describe(self, node: Node) -> Listing:
        return Listing("read sizes", "none")


class Refusal(Source):
    """A request that needs this node is refused with the message."""

    message: str

    def infer(self, inputs: Sequence[Node]) -> Type:
        return INT64, ()

    def lower(self, node: Node) -> NoReturn:
        raise InvalidArgument(self.message)
