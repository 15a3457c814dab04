"""What the primitives that run on a packed layer share."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

from bytemill.graph.ir.nodes import Op
from bytemill.layers.layer import Layer


@dataclass(frozen=True, eq=False)
class LayerOp(Op):
    """A layer as a node of the graph. `runs` has the kinds of layer that a subclass stands for."""

    runs: ClassVar[tuple[type[Layer], ...]] = ()

    layer: Layer

    @classmethod
    @abstractmethod
    def of(cls, layer: Layer) -> Self:
        """The op for a layer that a file holds in its stored form."""

    @property
    def weight_bytes(self) -> int:
        return self.layer.packed_bytes
