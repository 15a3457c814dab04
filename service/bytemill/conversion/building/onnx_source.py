"""An ONNX file as a source, to which a conversion may add image preparation, boxes, labels or prompts."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import onnx

from bytemill.conversion.building.detectors import BOXES_OPTION, YoloMetadata, check_layout, output_shapes
from bytemill.conversion.building.onnx_draft import OnnxDraft, parse_with_weights
from bytemill.conversion.check.sample_sets import network_of
from bytemill.conversion.options import Options
from bytemill.conversion.progress import Progress
from bytemill.conversion.sources.class_names import labelled, labels_of
from bytemill.conversion.sources.folder import Folder
from bytemill.conversion.sources.preprocessing import box_layout, image_settings
from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.onnx.files import ModelFiles
from bytemill.graph.onnx.reader import own_metadata
from bytemill.graph.rewrites.narrowing import is_transformer
from bytemill.inputs.description import MULTIMODAL, Description, Record
from bytemill.inputs.image_settings import BoxLayout, ImageSettings
from bytemill.inputs.labels import Labels, class_count
from bytemill.runtime.front_ends import with_front_end
from bytemill.runtime.model import Model
from bytemill.tasks.object_detection import DETR_OUTPUTS
from bytemill.tensors import TensorSpec

_PROBABILITIES = ("Softmax", "Sigmoid", "QLinearSoftmax", "QLinearSigmoid")
_SAME_VALUES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast", "QuantizeLinear", "DequantizeLinear")


def draft_of_file(path: Path, options: Options, progress: Progress) -> OnnxDraft:
    options.refuse(("max_tokens", "pooling"), "for a Hugging Face text model, and the source is an ONNX file")
    if options.precision is None:
        options.refuse(("samples",), "for narrowing a model; add --precision int16, int8 or float16")
    files = ModelFiles(path, external_data=True)
    proto = parse_with_weights(files.read(), files.read, path)
    return draft_of_network(proto, options, progress)


def read_export(folder: Folder, files: Sequence[str]) -> onnx.ModelProto:
    """A folder's ONNX file, which is the first of `files`."""

    def read(location: str) -> bytes:
        name = str(PurePosixPath(files[0]).parent / location)
        if name not in files:
            raise UnsupportedModel(f"{files[0]} has weights in {location!r:.200}; they must be in {files[0]}_data")
        with folder.open(name) as file:
            return file.read()

    return parse_with_weights(read(PurePosixPath(files[0]).name), read, files[0])


def draft_of_network(proto: onnx.ModelProto, options: Options, progress: Progress, **origin: object) -> OnnxDraft:
    """`origin` has the `source` and `commit` of an image model from the hub."""
    draft = OnnxDraft(proto, options.samples, progress)
    if description := (model := draft.model).description:
        if options.precision != draft.precision:
            options.refuse(("precision",), "not for a converted text model; convert its folder")
        _amend_text(proto, model, description, options)
        draft.kind = MULTIMODAL if model.image_settings else description.kind
    else:
        draft.notes = tuple(_amend(proto, model, options, origin))
        draft.model = model = with_front_end(network_of(model), own_metadata(proto))
        settings = model.image_settings
        draft.kind = "model" if settings is None else "detector" if settings.boxes else "image model"
        draft.needs_calibration = not is_transformer(draft.model.graph)
    draft.kind += f" with {len(model.labels.names)} labels" if model.labels else ""
    return draft


def _amend_text(proto: onnx.ModelProto, model: Model, description: Description, options: Options) -> None:
    options.refuse(("preprocess", "full_decoding", "boxes"), "not for a converted text model, which takes no images")
    text = description.text and description.text.with_prompts(options.prompt or {}, options.default_prompt)
    description = description.model_copy(update={"text": text})
    if options.labels:
        if model.labels is None:
            raise InvalidArgument(f"labels are for classifiers, and this model's kind is {description.kind}")
        _check_labels(options.labels, model.outputs)
        description = labelled(description, labels_of(model.labels.names, model.labels, options.labels))
    _set(proto, description)


def _amend(proto: onnx.ModelProto, model: Model, options: Options, origin: dict[str, object]) -> Iterator[str]:
    """Write the image settings and the labels into the metadata. Yields what the user should know."""
    options.refuse(("prompt", "default_prompt"), "for text models, and this model takes none")
    network, settings, yolo = network_of(model), model.image_settings, YoloMetadata(proto)
    processor, layout = options.preprocess, options.boxes or (settings.boxes if settings else None)
    if layout is None and processor and set(DETR_OUTPUTS) <= {spec.name for spec in network.outputs}:
        layout = box_layout(processor)
    is_yolo = layout.startswith("yolo") if layout else yolo.is_detector
    is_described = bool(processor or settings)
    if is_yolo and not is_described:
        processor = yolo.preparation(network.inputs)
    if processor is not None:
        settings = image_settings(processor, network.inputs)
    if settings is None:
        options.refuse(["full_decoding"] + ["boxes"] * (layout != "none"), "for image models; add --preprocess")
    else:
        changes = origin | {"probability_outputs": _probability_outputs(proto.graph), "boxes": None}
        changes |= {} if options.full_decoding is None else {"reduced_decoding": not options.full_decoding}
        _set(proto, settings := settings.model_copy(update=changes))
        if layout != "none" and (layout or is_yolo):
            if _add_boxes(proto, network, settings, layout, options.labels or model.labels):
                return
            unknown = f"the layout of this detector's outputs cannot be told; give {BOXES_OPTION}"
            if not is_described:
                raise InvalidArgument(f"{unknown}, or --boxes none for a model that takes and gives tensors")
            yield unknown
    if labels := options.labels:
        if not _check_labels(labels, model.outputs):
            yield f"no output has a score for each of the {len(labels.names)} labels, so none will be named by them"
        _set(proto, labels_of(labels.names, model.labels or labels, labels))


def _add_boxes(
    proto: onnx.ModelProto, network: Model, settings: ImageSettings, layout: BoxLayout | None, labels: Labels | None
) -> bool:
    """Make it a detector, unless no `layout` is given and the file does not tell."""
    yolo, shapes = YoloMetadata(proto), output_shapes(with_front_end(network, own_metadata(proto)))
    if not (layout := layout or yolo.layout(next(iter(shapes.values())))):
        return False
    names = labels.names if labels else tuple(yolo.names)
    check_layout(layout, shapes, len(names))
    _set(proto, settings.model_copy(update={"boxes": layout}))
    if names:
        _set(proto, Labels(names=names))
    return True


def _check_labels(labels: Labels, outputs: Sequence[TensorSpec]) -> bool:
    """Whether some output has these classes. A classifier's must. A detector's may hold class numbers instead."""
    (name, _, shape), *others = outputs
    count, fits = class_count(shape), bool(labels.by_output(outputs))
    if not fits and not others and count > 1 and set(shape[2:]) <= {1}:
        raise InvalidArgument(f"{len(labels.names)} labels are given, and output {name!r} has {count} classes")
    return fits


def _set(proto: onnx.ModelProto, record: Record) -> None:
    entry = next((entry for entry in proto.metadata_props if entry.key == record.key), None)
    (entry or proto.metadata_props.add(key=record.key)).value = record.serialize()


def _probability_outputs(graph: onnx.GraphProto) -> tuple[str, ...]:
    makers = {node.output[0]: node for node in graph.node if node.output}

    def is_probability(name: str) -> bool:
        while name in makers and makers[name].op_type in _SAME_VALUES:
            name = makers[name].input[0]
        return name in makers and makers[name].op_type in _PROBABILITIES

    return tuple(output.name for output in graph.output if is_probability(output.name))
