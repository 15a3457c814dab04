"""Float32 primitives that combine the elements of an axis, and have no packed weights."""

from collections.abc import Sequence
from dataclasses import dataclass

from bytemill.errors import InvalidArgument
from bytemill.graph.dims import may_equal, show
from bytemill.graph.nodes import FLOAT32, Node, Op, Type


@dataclass(frozen=True, eq=False)
class Softmax(Op):
    """Over the last axis."""

    def infer(self, inputs: Sequence[Node]) -> Type:
        return FLOAT32, inputs[0].shape

    def mixes_rows(self, inputs: Sequence[Node]) -> bool:
        return inputs[0].rank == 1


@dataclass(frozen=True, eq=False)
class Extent(Op):
    """The lowest and the highest of zero and all elements, NaN left out."""

    def infer(self, inputs: Sequence[Node]) -> Type:
        return FLOAT32, (2,)


@dataclass(frozen=True, eq=False)
class MatMul(Op):
    """[..., M, K] by [..., K, N], with equal leading axes."""

    def infer(self, inputs: Sequence[Node]) -> Type:
        a, b = inputs
        if not may_equal(a.shape[-1], b.shape[-2]):
            raise InvalidArgument(f"cannot multiply {show(a.shape)} by {show(b.shape)}")
        return FLOAT32, (*a.shape[:-1], b.shape[-1])
