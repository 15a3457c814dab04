"""From an ONNX file to a graph of packed layers."""

from collections.abc import Callable

import numpy as np

from bytemill.binding import machine
from bytemill.errors import InvalidArgument, LimitExceeded, UnsupportedModel
from bytemill.graph.batching import rows_are_independent
from bytemill.graph.ir.nodes import Graph, Source
from bytemill.graph.onnx.reader import Reader
from bytemill.graph.onnx.translate import translate
from bytemill.graph.packing import pack
from bytemill.graph.primitives.bags import Bags
from bytemill.graph.primitives.pooling import SequencePool
from bytemill.graph.rewrites import optimize
from bytemill.graph.sizes.dims import Dim
from bytemill.runtime.compiled import Batching, Compiled
from bytemill.runtime.schedule import Planner


def compile_model(read_file: Callable[[str | None], bytes]) -> Compiled:
    try:
        with machine.standard_floats(), np.errstate(all="ignore"):
            reader = Reader(read_file)
            metadata, graph = reader.metadata, translate(reader)
            del reader  # it holds a copy of every weight
            graph = pack(optimize(graph))
            compiled = Compiled(graph, _batching(graph), metadata)
            if not any(isinstance(size, Dim) for node in graph.inputs for size in node.shape):
                Planner(compiled).trace({})  # with one possible shape, a model that cannot be planned could never run
            return compiled
    except (InvalidArgument, LimitExceeded) as error:
        raise UnsupportedModel(f"the model cannot run: {error}") from None


def _batching(graph: Graph) -> Batching:
    if rows_are_independent(graph):
        return "rows"
    last, *others = set(graph.outputs.values())
    is_bags = isinstance(last.op, Bags) and last.op.has_offsets and isinstance(last.inputs[0].op, Source)
    pooled = last.inputs[1:] if is_bags else last.inputs if isinstance(last.op, SequencePool) else ()
    only_pools = not others and len(pooled) == 2 and pooled == graph.inputs
    sizes = {node.shape[0] for node in graph.inputs} if only_pools else set()
    return "sequences" if len(sizes) == 2 and all(isinstance(size, Dim) for size in sizes) else None
