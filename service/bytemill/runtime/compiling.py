"""From an ONNX file to a graph of packed layers."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bytemill.binding import machine
from bytemill.errors import InvalidArgument, LimitExceeded, UnsupportedModel
from bytemill.graph.batching import rows_are_independent
from bytemill.graph.ir.nodes import Graph, Source, behind
from bytemill.graph.onnx.files import Content
from bytemill.graph.onnx.reader import Reader
from bytemill.graph.onnx.translate import translate
from bytemill.graph.packing import pack
from bytemill.graph.primitives.bags import Bags
from bytemill.graph.primitives.pooling import SequencePool
from bytemill.graph.rewrites import optimize
from bytemill.graph.rewrites.narrowing import is_transformer, precision_of
from bytemill.graph.sizes.dims import Dim
from bytemill.inputs import tokenizer
from bytemill.inputs.description import DESCRIPTION_KEY, TOKENIZER_KEY, Description
from bytemill.inputs.matching import IMAGE_TOWER_OUTPUT, Matching
from bytemill.precisions import NARROWING_KEY, PRECISIONS, can_narrow
from bytemill.runtime.compiled import Batching, Compiled, Outline
from bytemill.runtime.schedule import Planner
from bytemill.tensors import Array


def compile_model(read_file: Callable[[str | None], Content], precision: str | None = None) -> Compiled:
    """A `precision` applies to a float model that it would narrow. Any other keeps its own."""
    try:
        with machine.standard_floats(), np.errstate(all="ignore"):
            reader = Reader(read_file)
            metadata, graph = reader.metadata, translate(reader)
            del reader  # it holds a copy of every weight
            if TOKENIZER_KEY in metadata:
                metadata[TOKENIZER_KEY] = np.frombuffer(tokenizer.packed(metadata[TOKENIZER_KEY].tobytes()), np.uint8)
            narrowing, precision = _choose_narrowing(graph, metadata.pop(NARROWING_KEY, None), precision)
            graphs = (
                _towers(graph)
                if Matching.key in metadata
                else [replace(graph, one_text_limit=_one_text_limit(metadata))]
            )
            del graph
            image_tower = _compiled(graphs, narrowing, precision, {}) if graphs[1:] else None
            compiled = _compiled(graphs, narrowing, precision, metadata)
            compiled.image_tower = image_tower
            return compiled
    except (InvalidArgument, LimitExceeded) as error:
        raise UnsupportedModel(f"the model cannot run: {error}") from None


def _compiled(graphs: list[Graph], narrowing: str | None, precision: str, metadata: dict[str, Array]) -> Compiled:
    """The last graph is taken off the list. No name holds it then, so that its weights can be freed one by one."""
    limit = graphs[-1].one_text_limit
    graphs.append(optimize(graphs.pop(), narrowing))
    graph = pack(graphs.pop())
    batching: Batching = "texts" if limit and not graph.one_text_limit else _batching(graph)
    compiled = Compiled(graph, batching, metadata, Outline.of(graph, precision))
    if not any(isinstance(size, Dim) for node in graph.inputs for size in node.shape):
        Planner(compiled).trace({})  # with one possible shape, a model that cannot be planned could never run
    return compiled


def _towers(graph: Graph) -> list[Graph]:
    """The text tower and the image tower, each with the inputs that its outputs need."""
    if IMAGE_TOWER_OUTPUT not in graph.outputs or len(graph.outputs) < 2:
        raise UnsupportedModel(f"a graph with two towers must give {IMAGE_TOWER_OUTPUT!r}, and a text model's outputs")
    towers = []
    for is_image in (False, True):
        outputs = {name: y for name, y in graph.outputs.items() if (name == IMAGE_TOWER_OUTPUT) == is_image}
        needed = set(behind(outputs.values()))
        towers.append(Graph(tuple(x for x in graph.inputs if x in needed), outputs))
    return towers


def _choose_narrowing(graph: Graph, stored: Array | None, asked: str | None) -> tuple[str | None, str]:
    """What the graph's float weights are narrowed to, if anything, and the precision that the model then has."""
    own = precision_of(graph)
    if stored is not None:
        if (narrowing := stored.tobytes().decode(errors="replace")) not in ("int8", "int16"):
            raise UnsupportedModel(
                f"the model's {NARROWING_KEY} is damaged, or from a later release: {narrowing!r:.40}"
            )
        return narrowing, min(own, narrowing, key=PRECISIONS.index)
    if not asked or not can_narrow(own, asked):
        return None, own
    if asked == "int8" and not is_transformer(graph):
        raise UnsupportedModel(
            "int8 for this model is calibrated, which takes `bytemill convert --precision int8 --samples FOLDER`; "
            "int16 needs no samples"
        )
    return asked, asked


def _one_text_limit(metadata: dict[str, Array]) -> int | None:
    description = Description.parse(metadata[DESCRIPTION_KEY].tobytes()) if DESCRIPTION_KEY in metadata else None
    return description.text.max_tokens if description and description.text and description.one_text_a_run else None


def _batching(graph: Graph) -> Batching:
    if rows_are_independent(graph):
        return "rows"
    last, *others = set(graph.outputs.values())
    is_bags = isinstance(last.op, Bags) and last.op.has_offsets and isinstance(last.inputs[0].op, Source)
    pooled = last.inputs[1:] if is_bags else last.inputs if isinstance(last.op, SequencePool) else ()
    only_pools = not others and len(pooled) == 2 and pooled == graph.inputs
    sizes = {node.shape[0] for node in graph.inputs} if only_pools else set()
    return "sequences" if len(sizes) == 2 and all(isinstance(size, Dim) for size in sizes) else None
