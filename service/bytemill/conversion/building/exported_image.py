"""An image model from an ONNX export, whatever its architecture. The folder adds the preparation and the labels."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bytemill.conversion.building.onnx_draft import OnnxDraft
from bytemill.conversion.building.onnx_source import draft_of_network, read_export
from bytemill.conversion.narrowing import default_precision
from bytemill.conversion.options import Options
from bytemill.conversion.progress import Progress
from bytemill.conversion.sources.class_names import labels_of, scoring_in
from bytemill.conversion.sources.exports import ExportedImageFolder
from bytemill.conversion.sources.preprocessing import box_layout, folder_processor
from bytemill.errors import UnsupportedModel

_POOLED_OUTPUTS = ("image_embeds", "pooler_output")
_TOKENS = "last_hidden_state"
# In these families the first token stands for the image. What some of them call a pooler was never trained.
_CLASS_TOKEN_FAMILIES = ("vit", "deit", "dinov2", "dinov2_with_registers", "dinov3_vit", "vit_msn")


def draft_of_image_export(found: ExportedImageFolder, options: Options, progress: Progress) -> OnnxDraft:
    folder, names = found.folder, found.labels
    if found.export:
        processor = options.preprocess or folder_processor(folder, found.config)
        proto, note = read_export(folder, found.export), f"it runs the folder's {found.export[0]}"
    else:
        from bytemill.conversion.pytorch.images import export_image_model  # imports PyTorch

        proto, processor, names, note = export_image_model(found, options.preprocess, progress)
    if found.kind == "image embedder":
        _keep_embedding(proto, found.config.get("model_type", "") in _CLASS_TOKEN_FAMILIES)
    boxes = options.boxes or (box_layout(processor, found.config) if found.kind == "detector" else "none")
    if boxes is None:
        raise UnsupportedModel(f"{processor.file} does not say how this detector's boxes are read; give --boxes")
    labels = labels_of(names, scoring_in(found.config), options.labels) if names else options.labels
    options = replace(options, preprocess=processor, labels=labels, boxes=boxes)
    draft = draft_of_network(proto, options, progress, source=folder.hub_name, commit=folder.commit)
    draft.notes = (note, *draft.notes)
    if not found.export:
        can_be_int8 = bool(options.samples) or not draft.needs_calibration
        draft.default_precision = default_precision(found.kind != "image embedder", can_be_int8)
    return draft


def _keep_embedding(proto: onnx.ModelProto, has_class_token: bool) -> None:
    """Make the image's vector the only output. If none of the outputs is known to hold it, they all stay."""
    graph = proto.graph
    outputs = [output.name for output in graph.output]
    pooled = next((name for name in _POOLED_OUTPUTS if name in outputs), None)
    if has_class_token and _TOKENS in outputs:
        pooled = "embedding/class_token"
        graph.initializer.append(numpy_helper.from_array(np.zeros(1, np.int64), "embedding/first"))
        graph.node.append(helper.make_node("Gather", [_TOKENS, "embedding/first"], [pooled], axis=1))
        proto.ir_version = max(proto.ir_version, 4)  # before that, weights had to be inputs too
    elif [len(output.type.tensor_type.shape.dim) for output in graph.output] == [2] and outputs != ["embedding"]:
        pooled = outputs[0]
    if pooled:
        graph.node.append(helper.make_node("Flatten", [pooled], ["embedding"]))
        element = graph.output[0].type.tensor_type.elem_type
        graph.ClearField("output")
        graph.output.append(helper.make_tensor_value_info("embedding", element, None))
