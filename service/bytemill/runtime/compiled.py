"""A model as compiling leaves it, and as the packed cache stores it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from bytemill.binding.stored_program import StoredProgram
from bytemill.graph.ir.nodes import INT64, DType, Graph, Input, Node
from bytemill.graph.primitives.bags import Bags
from bytemill.graph.primitives.loops import every_node
from bytemill.graph.primitives.pooling import SequencePool
from bytemill.graph.sizes.dims import Dim
from bytemill.tensors import Array, Shape

# "texts" is for the network of an export, if it was proved that texts can share a run.
Batching = Literal["rows", "sequences", "texts"] | None


@dataclass(frozen=True, eq=False)
class Outline:
    """All that running a stored program needs to know of a graph. In a shape of `outputs`, -1 is a free size."""

    inputs: list[Input]
    outputs: list[tuple[str, DType, Shape]]
    offsets: list[str]  # the inputs that may be int32 too
    packed_bytes: int
    node_count: int
    remarks: tuple[str, ...]
    precision: str

    @classmethod
    def of(cls, graph: Graph, precision: str = "float32") -> "Outline":
        nodes = list(every_node(graph))
        offsets = {x for node in nodes if isinstance(node.op, SequencePool | Bags) for x in node.inputs}
        return cls(
            [Input(x.name, x.dtype, x.shape) for x in graph.inputs],
            [(name, y.dtype, public_shape(y)) for name, y in graph.results.items()],
            [x.name for x in graph.inputs if x in offsets and x.dtype == INT64],
            sum(node.op.weight_bytes for node in nodes),
            len(nodes),
            graph.remarks,
            precision,
        )


def public_shape(tensor: Node | Input) -> Shape:
    return tuple(-1 if isinstance(size, Dim) else size for size in tensor.shape)


class Compiled:
    """`metadata` has the UTF-8 bytes of the file's `bytemill.*` entries.

    From the cache, the graph comes as a function that decodes it, with its `outline`. Decoding takes about as long as a
    run, and a request that one of the `programs` serves does not need it. A model with two towers is its text tower,
    with an `image_tower`.
    """

    def __init__(
        self,
        graph: Graph | Callable[[], Graph],
        batching: Batching,
        metadata: dict[str, Array],
        outline: Outline | None = None,
        programs: Sequence[StoredProgram] = (),
        image_tower: "Compiled | None" = None,
    ) -> None:
        self.image_tower = image_tower
        self._graph, self.batching, self.metadata, self.programs = graph, batching, metadata, programs
        self.outline = outline or Outline.of(self.graph())

    def graph(self) -> Graph:
        graph = self._graph
        if not isinstance(graph, Graph):
            graph = self._graph = graph()
        return graph
