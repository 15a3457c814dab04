"""A text model from an ONNX export, its folder's or PyTorch's, whatever its architecture.

The export's graph gets a few nodes before it, which make its inputs from one text's tokens, and the folder's pooling
after it. So the file takes one text at a time. When it loads, `graph/rewrites/unpadding` tries to prove that texts can
share a run.
"""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bytemill.conversion.building.builder import Builder
from bytemill.conversion.building.onnx_draft import OnnxDraft
from bytemill.conversion.building.onnx_file import declared, node_protos
from bytemill.conversion.building.onnx_source import read_export
from bytemill.conversion.building.text_ends import INPUTS, EncoderSizes, TextEnds
from bytemill.conversion.narrowing import default_precision
from bytemill.conversion.options import Options
from bytemill.conversion.progress import Progress
from bytemill.conversion.sources.config import Config
from bytemill.conversion.text_folders import TextFolder
from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.onnx.subgraphs import graphs_in
from bytemill.layers.stored import DOMAIN, OPSET
from bytemill.runtime.model import Model

_TAKEN = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
_POOLED_OUTPUTS = ("sentence_embedding", "sentence_embeddings", "text_embeds", "dense_vecs")
_PREFIX = "export/"  # keeps the export's tensors apart from ours


def draft_of_export(found: TextFolder, options: Options, progress: Progress) -> OnnxDraft:
    config, file = found.config, found.export[0] if found.export else "PyTorch's export"
    if found.export:
        proto, note = read_export(found.folder, found.export), f"it runs the folder's {file}"
    else:
        from bytemill.conversion.pytorch.texts import export_text_model  # imports PyTorch

        proto, note = export_text_model(found, _positions(config)[0], progress)
    pooled = None if found.labels or options.pooling else _pooled_output(proto.graph)
    output = pooled or _output(proto.graph, file, found.has_head, found.kind == "tagger")
    sizes = EncoderSizes(0 if found.has_head else _width(output, config), *_positions(config))
    ends = TextEnds(found, sizes, options, is_pooled=pooled is not None)
    _attach(proto, ends, output, file)
    helper.set_model_props(proto, ends.metadata(one_text_a_run=True))
    draft = OnnxDraft(proto, options.samples, progress)
    _try(draft.model.truncating(), file)
    draft.kind, draft.max_tokens = found.kind, ends.text.max_tokens
    draft.notes = (note, *draft.model.remarks)
    if not found.export:
        draft.default_precision = default_precision(found.kind in ("classifier", "tagger"))
    return draft


def _pooled_output(graph: onnx.GraphProto) -> onnx.ValueInfoProto | None:
    """The text's own vector, in an export that holds its pooling and any projection after it."""
    fitting = (output for output in graph.output if len(output.type.tensor_type.shape.dim) in (0, 2))
    return next((output for output in fitting if output.name in _POOLED_OUTPUTS), None)


def _output(graph: onnx.GraphProto, file: str, is_classifier: bool, is_tagger: bool) -> onnx.ValueInfoProto:
    """Exporters call it `logits`, or `last_hidden_state` or `token_embeddings`. By hand it gets any name."""
    for output in graph.output:
        tensor = output.type.tensor_type
        rank = len(tensor.shape.dim) if tensor.HasField("shape") else None
        if rank in (None, 2 if is_classifier and not is_tagger else 3) and (is_classifier or output.name != "logits"):
            return output
    wanted = f"logits, [batch, {'tokens, ' * is_tagger}labels]"
    if not is_classifier:
        wanted = "a vector for each token, such as last_hidden_state"
    raise UnsupportedModel(f"{file} must give {wanted}; it gives {[x.name for x in graph.output]!r:.200}")


def _width(output: onnx.ValueInfoProto, config: Config) -> int:
    stated = [dim.dim_value for dim in output.type.tensor_type.shape.dim[-1:] if dim.dim_value > 0]
    key = next((key for key in ("d_model", "n_embd", "dim") if key in config), "hidden_size")
    return stated[0] if stated else config.count("hidden_size" if "hidden_size" in config else key)


def _positions(config: Config) -> tuple[int, int | None]:
    """The most tokens, and the padding's position. RoBERTa's relatives have 514 and the like, and start at 2."""
    count = config.count("max_position_embeddings" if "max_position_embeddings" in config else "n_positions", 512)
    return (count - 2, 1) if count > 4 and (count - 2).bit_count() == 1 else (count, None)


def _attach(proto: onnx.ModelProto, ends: TextEnds, output: onnx.ValueInfoProto, file: str) -> None:
    graph, first, last = proto.graph, Builder("float32"), Builder("float32")
    weights = {tensor.name for tensor in graph.initializer}
    inputs = {x.name: x.type.tensor_type.elem_type for x in graph.input if x.name not in weights}
    if "input_ids" not in inputs or not inputs.keys() <= set(_TAKEN):
        raise UnsupportedModel(
            f"{file} takes {list(inputs)!r:.200}; it must take input_ids, and may take {', '.join(_TAKEN[1:])}"
        )

    def as_row(x: str) -> str:
        return first.node("Reshape", x, first.constant("one_row", np.array([1, -1], np.int64)), name=f"{x}/row")

    def filled(value: int) -> str:
        number = first.constant(f"number_{value}", np.array(value, np.int32))
        return first.node("Expand", number, first.node("Shape", ids, name=f"shape_{value}"), name=f"all_{value}")

    ids = as_row("ids")
    for name, dtype in inputs.items():
        if name == "token_type_ids":
            x = as_row("types") if ends.takes_types else filled(0)
        else:
            x = ids if name == "input_ids" else filled(1) if name == "attention_mask" else as_row("positions")
        first.node("Cast", x, name=_PREFIX + name, to=dtype)
    result = last.node("Cast", _PREFIX + output.name, to=onnx.TensorProto.FLOAT)
    if not ends.has_head:
        result = ends.pool(last, last.reshape(result, -1, ends.width))
    else:
        result = last.reshape(result, -1 if ends.description.kind == "tagger" else 1, ends.output_width)
    outputs = ends.name_outputs(last, result)

    _rename_tensors(graph)
    own = list(graph.node)
    read = {name for node in first.nodes + last.nodes for name in node.inputs}
    for field in ("node", "input", "output", "value_info"):
        graph.ClearField(field)
    graph.node.extend([*node_protos(first), *own, *node_protos(last)])
    graph.input.extend(declared({name: form for name, form in INPUTS.items() if name in read}))
    graph.output.extend(declared(outputs))
    graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in (first.constants | last.constants).items())
    proto.ir_version = max(proto.ir_version, 4)  # before that, weights had to be inputs too
    if DOMAIN not in (entry.domain for entry in proto.opset_import):
        proto.opset_import.append(helper.make_opsetid(DOMAIN, OPSET))


def _rename_tensors(graph: onnx.GraphProto) -> None:
    for each in graphs_in(graph):
        assert isinstance(each, onnx.GraphProto)
        for entry in (*each.input, *each.output, *each.value_info):
            entry.name = f"{_PREFIX}{entry.name}"
        for tensor in each.initializer:
            tensor.name = f"{_PREFIX}{tensor.name}"
        for node in each.node:
            for names in (node.input, node.output):
                names[:] = [name and f"{_PREFIX}{name}" for name in names]


def _try(model: Model, file: str) -> None:
    """An export that was traced at one length, or that does not fit config.json, fails only when it runs."""
    try:
        for text in ("a", "a longer text than that"):
            feeds: dict[str, Any] = {spec.name: [text] for spec in model.inputs}
            model.run(feeds)
    except InvalidArgument as error:
        raise UnsupportedModel(f"{file} cannot run on a text: {error}") from None
