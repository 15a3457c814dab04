"""From one ONNX file to another, which has image preparation, labels or narrower weights."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, EncodeError  # type: ignore[import-untyped,unused-ignore]

from bytemill.conversion import narrowing
from bytemill.conversion.building.onnx_file import Chunks
from bytemill.conversion.check.comparison import Contender
from bytemill.conversion.check.sample_runs import checked_feeds, compare_models
from bytemill.conversion.check.sample_sets import SampleSet, network_of, samples_for
from bytemill.conversion.options import Options
from bytemill.conversion.progress import Progress
from bytemill.conversion.report import Report
from bytemill.conversion.sources.class_names import labelled, labels_of
from bytemill.conversion.sources.preprocessing import image_settings
from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.onnx.files import ModelFiles
from bytemill.graph.onnx.inlining import inline_weights
from bytemill.graph.onnx.reader import own_metadata
from bytemill.inputs.description import DESCRIPTION_KEY, Record
from bytemill.inputs.labels import Labels, class_count
from bytemill.precisions import check_can_narrow
from bytemill.runtime.front_ends import with_front_end
from bytemill.runtime.image_model import ImageModel
from bytemill.runtime.loading import compile_content, model_of
from bytemill.runtime.model import Model
from bytemill.runtime.text_model import TextModel
from bytemill.tensors import TensorSpec

CALIBRATION_SAMPLES, COMPARED_SAMPLES = 512, 64

_PROBABILITIES = ("Softmax", "Sigmoid", "QLinearSoftmax", "QLinearSigmoid")
_SAME_VALUES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast", "QuantizeLinear", "DequantizeLinear")


def read_onnx(path: Path) -> onnx.ModelProto:
    """The model, with the contents of any weight files inside it."""
    files = ModelFiles(path, external_data=True)
    proto = parse_onnx(files.read())
    try:
        inline_weights(proto, files.read)
    except ValueError as error:
        raise UnsupportedModel(f"cannot read the external weights of {path}: {error}") from None
    return proto


def parse_onnx(content: bytes) -> onnx.ModelProto:
    try:
        return onnx.load_model_from_string(content)
    except DecodeError:
        raise UnsupportedModel("the file is not an ONNX model, or is truncated or damaged") from None


def check_can_calibrate(options: Options) -> None:
    """Say all that is missing at once."""
    needs = []
    if options.samples is None:
        needs.append("--samples, a folder with a hundred or so typical photos, .npy or .npz files")
    if find_spec("onnxruntime") is None:
        needs.append("ONNX Runtime's quantizer: pip install '.[quantize]' in Bytemill's clone")
    if needs:
        raise InvalidArgument(f"int8 for this model is calibrated, which needs {'; and '.join(needs)}")


def convert_onnx(proto: onnx.ModelProto, options: Options, progress: Progress) -> tuple[Chunks, Report]:
    """The weights stay as they are unless `options` has a precision. `proto` is changed."""
    options.refuse(("max_tokens", "pooling"), "for a Hugging Face text model, and the source is an ONNX file")
    if options.precision is None:
        options.refuse(("samples",), "for narrowing a model; add --precision int16, int8 or float16")
    if DESCRIPTION_KEY in own_metadata(proto):
        options.refuse(
            ("precision", "preprocess", "full_decoding"), "not for a converted text model; convert its folder"
        )
    before = narrowing.precision_of(proto)
    precision = options.precision or before
    check_can_narrow(before, precision)
    calibrates = precision == "int8" != before and not narrowing.is_transformer(proto)
    if calibrates:
        check_can_calibrate(options)

    content = serialized(proto)
    source_bytes, compiled = len(content), compile_content(content)
    del content
    source = model_of(compiled)
    notes = list(_attach(proto, source, options, precision))
    content = serialized(proto)
    if not isinstance(source, TextModel):
        source = with_front_end(network_of(source), own_metadata(proto))
    report = Report(_kind_of(source), precision, len(content), notes=tuple(notes))
    if precision == before:
        return [content], report

    del content
    samples = samples_for(source, options.samples, CALIBRATION_SAMPLES)
    if calibrates:
        proto = _calibrated(proto, source, samples, progress)
    else:
        narrowing.narrow(proto, precision, progress)
    content = serialized(proto)
    del proto
    first = Contender(before, source_bytes), source
    second = Contender(precision, len(content)), model_of(compile_content(content))
    report = replace(report, file_bytes=len(content))
    try:
        comparison = compare_models(first, second, samples.at_most(COMPARED_SAMPLES), progress)
    except InvalidArgument:
        if samples.are_real:
            raise
        return [content], replace(report, notes=(*notes, "not compared: made-up inputs do not suit it; give --samples"))
    return [content], replace(report, comparison=comparison)


def _attach(proto: onnx.ModelProto, source: Model, options: Options, precision: str) -> Iterator[str]:
    """Write the image settings and the labels into the metadata. Yields what the user should know."""
    settings = source.settings if isinstance(source, ImageModel) else None
    if options.preprocess is not None:
        settings = image_settings(options.preprocess, network_of(source).inputs)
    if settings is None:
        options.refuse(("full_decoding",), "for image models; add --preprocess")
    else:
        changes: dict[str, object] = {
            "format": 2,
            "precision": precision,
            "probability_outputs": _probability_outputs(proto.graph),
        }
        changes |= {} if options.full_decoding is None else {"reduced_decoding": not options.full_decoding}
        _set(proto, settings.model_copy(update=changes))
    if (labels := options.labels) is None:
        return
    if isinstance(source, TextModel):
        if source.labels is None:
            raise InvalidArgument(f"labels are for classifiers, and this model's kind is {source.description.kind}")
        _check_labels(labels, source.outputs)
        _set(proto, labelled(source.description, labels_of(source.labels.names, source.labels, labels)))
        return
    if not _check_labels(labels, source.outputs):
        yield f"no output has a score for each of the {len(labels.names)} labels, so `classification` will not use them"
    _set(proto, labels_of(labels.names, source.labels or labels, labels))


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


def _kind_of(model: Model) -> str:
    kind = (
        model.description.kind
        if isinstance(model, TextModel)
        else "image model"
        if isinstance(model, ImageModel)
        else "model"
    )
    return f"{kind} with {len(model.labels.names)} labels" if model.labels else kind


def _calibrated(proto: onnx.ModelProto, source: Model, samples: SampleSet, progress: Progress) -> onnx.ModelProto:
    from bytemill.conversion.calibration import quantize  # imports ONNX Runtime

    def feeds() -> Iterator[dict[str, object]]:
        for done, sample in enumerate(samples.samples, 1):
            yield dict(checked_feeds(sample, source))
            progress("calibrating", done, len(samples.samples))

    return quantize(proto, feeds())


def serialized(proto: onnx.ModelProto) -> bytes:
    try:
        content: bytes = proto.SerializeToString()
    except (EncodeError, ValueError):
        raise UnsupportedModel("with its weights inside, the model passes 2 GiB, the limit of one ONNX file") from None
    return content
