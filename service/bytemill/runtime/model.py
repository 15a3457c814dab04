"""What every loaded model offers, whether it takes tensors, texts or image files."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from bytemill.graph.ir.nodes import Graph, Node
from bytemill.runtime.schedule import Cost
from bytemill.tensors import Array, TensorSpec

if TYPE_CHECKING:  # it imports pydantic
    from bytemill.inputs.labels import Labels

Feeds = Mapping[str, Any]


class Model(ABC):
    """What `bytemill.load` returns. Any number of threads may run it at once.

    `inputs` and `outputs` describe its tensors. `batching` says whether requests may be joined along axis 0 ("rows")
    or by their offsets ("sequences"), each still getting the bits that it would get alone.
    """

    def __init__(
        self,
        inputs: tuple[TensorSpec, ...],
        outputs: tuple[TensorSpec, ...],
        batching: str | None,
        packed_bytes: int,
        from_cache: bool,
    ) -> None:
        self.inputs, self.outputs, self.batching = inputs, outputs, batching
        self.packed_bytes, self.from_cache = packed_bytes, from_cache
        self.labels: Labels | None = None  # the names of its classes, if its file holds them
        self.remarks: tuple[str, ...] = ()  # why a part of it runs more slowly than it might

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(spec.name for spec in specs) for specs in (self.inputs, self.outputs))
        return f"<bytemill.Model ({inputs}) -> ({outputs})>"

    @abstractmethod
    def run(self, feeds: Feeds) -> dict[str, Array]:
        """Every output by name, as new arrays, for every input by name."""

    def truncating(self) -> "Model":
        """This model, but cutting a text that is past its token limit instead of refusing it."""
        return self

    @abstractmethod
    def cost(self, feeds: Feeds) -> Cost:
        """Check `feeds`, and say what running them would take, without allocating any of it.

        Where sizes depend on values, that is exact for the first stage, and otherwise a guess from the latest run.
        """

    def quick_cost(self, feeds: Feeds) -> Cost | None:
        """`cost` for an event loop: None where that would take long."""
        return None

    @property
    @abstractmethod
    def graph(self) -> Graph: ...

    @abstractmethod
    def steps(self, feeds: Feeds) -> list[Node]:
        """The node that each step of a run on `feeds` computes. All stages but the last have to run for that."""

    @abstractmethod
    def profile(self, feeds: Feeds) -> list[float]:
        """Run once, and give the seconds that each of `steps` took."""

    @property
    @abstractmethod
    def resident_bytes(self) -> int:
        """The memory held between runs: weights, programs, schedules and working memory."""

    @abstractmethod
    def trim(self) -> None:
        """Free the programs, schedules and working memory. Later runs make them again."""


class FrontedModel(Model):
    """A model that turns what people send into tensors, and runs its `network` on those."""

    def __init__(
        self, network: Model, inputs: tuple[TensorSpec, ...], outputs: tuple[TensorSpec, ...], batching: str | None
    ) -> None:
        super().__init__(inputs, outputs, batching, network.packed_bytes, network.from_cache)
        self.network, self.remarks = network, network.remarks

    @property
    def graph(self) -> Graph:
        return self.network.graph

    @property
    def resident_bytes(self) -> int:
        return self.network.resident_bytes

    def trim(self) -> None:
        self.network.trim()
