"""From the folder of a Hugging Face image model to an ONNX file."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bytemill.conversion.architectures.vision import VisionNetwork
from bytemill.conversion.building.builder import Builder, Stage
from bytemill.conversion.building.onnx_file import Chunks, Declared, serialize
from bytemill.conversion.check.comparison import Comparison, Contender, Run, compare_runs
from bytemill.conversion.check.sample_runs import checked_feeds, timed_runs
from bytemill.conversion.check.sample_sets import network_of, samples_for
from bytemill.conversion.narrowing import default_precision
from bytemill.conversion.onnx_conversion import COMPARED_SAMPLES, check_can_calibrate, convert_onnx, parse_onnx
from bytemill.conversion.options import Options
from bytemill.conversion.progress import Progress
from bytemill.conversion.recognition import ImageFolder
from bytemill.conversion.report import Report
from bytemill.conversion.sources.class_names import labels_of, scoring_in
from bytemill.conversion.sources.folder import Folder
from bytemill.conversion.sources.preprocessing import PROCESSOR_FILE, image_settings
from bytemill.conversion.sources.weights import Checkpoint, Weights
from bytemill.errors import UnsupportedModel
from bytemill.inputs.image_settings import ImageSettings
from bytemill.runtime.loading import compile_content, model_of
from bytemill.runtime.model import Model
from bytemill.runtime.network import Network
from bytemill.tensors import TensorSpec

_PIXELS, _HIDDEN = "pixel_values", "hidden"
_BODY_MODULES = ("embedder.", "embeddings.", "encoder.", "layernorm.")


def convert_image_folder(found: ImageFolder, options: Options, progress: Progress) -> tuple[Chunks, Report]:
    folder, config, network, has_classifier = found.folder, found.config, found.network, bool(found.labels)
    options.refuse(("max_tokens", "pooling"), "for text models, and this model takes images")
    precision = options.precision or default_precision(
        has_classifier, bool(options.samples) or not network.needs_calibration
    )
    calibrates = precision == "int8" and network.needs_calibration
    if calibrates:
        check_can_calibrate(options)
    built_in = "float32" if calibrates else precision
    settings = _settings(folder, network, options).model_copy(update={"precision": built_in})
    metadata = {settings.key: settings.serialize()}

    checkpoint = Checkpoint(folder, "")
    prefix = checkpoint.prefix_of(network.first_weight)
    stages = network.stages(Weights(checkpoint, prefix))
    output, width = "embedding", network.width
    if has_classifier:
        labels = labels_of(found.labels, scoring_in(config), options.labels)
        metadata[labels.key] = labels.serialize()
        output, width = "logits", len(labels.names)
    else:
        options.refuse(("labels",), "for classifiers, and this model has no head")

    def finish(graph: Builder, x: str) -> str:
        if has_classifier:
            x = graph.classifier(x, Weights(checkpoint) / network.head, network.width, width)
        return graph.node("Identity", x, name=output)

    graph, x, built = Builder(built_in), _PIXELS, list[Stage]()
    for stage in stages:  # one by one, so that an absurd layer count fails at the first missing weight
        x = stage(graph, x)
        built.append(stage)
        progress(f"converting to {built_in}", len(built), network.stage_count)
    finish(graph, x)
    checkpoint.refuse_unused(prefix + name for name in _BODY_MODULES)
    inputs: Declared = {
        _PIXELS: (np.float32, ["images", network.channels, *(settings.fixed_size or ("height", "width"))])
    }
    chunks = serialize(graph, inputs, {output: (np.float32, ["images", width])}, metadata)
    kind = found.kind
    if calibrates:
        chunks, report = convert_onnx(
            parse_onnx(b"".join(chunks)), Options(precision="int8", samples=options.samples), progress
        )
        return chunks, replace(report, kind=kind)
    report = Report(kind, precision, sum(map(len, chunks)))
    if precision != "float32":
        sizes = report.file_bytes + graph.saved_bytes, report.file_bytes
        contenders = Contender("float32", sizes[0]), Contender(precision, sizes[1])
        last = built.pop()
        built.append(lambda graph, x: finish(graph, last(graph, x)))
        model = model_of(compile_content(b"".join(chunks)))
        report = replace(report, comparison=_compare(model, network, built, contenders, options, progress))
    return chunks, report


def _settings(folder: Folder, network: VisionNetwork, options: Options) -> ImageSettings:
    if options.preprocess is None and not folder.has(PROCESSOR_FILE):
        raise UnsupportedModel(f"the model has no file {PROCESSOR_FILE}; give one to `bytemill convert --preprocess`")
    config = options.preprocess or folder.config(PROCESSOR_FILE)
    pixels = TensorSpec(_PIXELS, np.dtype(np.float32), (-1, network.channels, *(network.size or (-1, -1))))
    settings = image_settings(config, [pixels], network.processor)
    if network.size and settings.fixed_size != network.size:
        raise UnsupportedModel(f"{config.file} must bring every image to the model's image_size, {list(network.size)}")
    return settings.model_copy(
        update={"source": folder.hub_name, "commit": folder.commit, "reduced_decoding": options.full_decoding is False}
    )


def _compare(
    model: Model,
    network: VisionNetwork,
    stages: Sequence[Stage],
    contenders: tuple[Contender, Contender],
    options: Options,
    progress: Progress,
) -> Comparison:
    """The float32 network runs one stage at a time, so that it is never in memory as a whole."""
    samples = samples_for(model, options.samples, COMPARED_SAMPLES)
    pixels = [checked_feeds(sample, model)[_PIXELS] for sample in samples.samples]
    narrow = list(timed_runs(network_of(model), ({_PIXELS: x} for x in pixels)))
    exact = [Run({_PIXELS: x}, 0) for x in pixels]
    name, shape = (
        _PIXELS,
        [size if size > 0 else f"axis_{axis}" for axis, size in enumerate(network_of(model).inputs[0].shape)],
    )
    for index, stage in enumerate(stages):
        progress("running the samples in float32", index, len(stages))
        graph = Builder("float32")
        result = stage(graph, name)
        content = b"".join(serialize(graph, {name: (np.float32, shape)}, {result: (np.float32, None)}, {}))
        runs = timed_runs(
            Network(compile_content(content)), ({name: next(iter(run.outputs.values()))} for run in exact)
        )
        exact = [Run(run.outputs, run.seconds + former.seconds) for run, former in zip(runs, exact, strict=True)]
        name, shape = _HIDDEN, ["images", *network.hidden_shape]
    progress("running the samples in float32", len(stages), len(stages))
    if not all(np.isfinite(output).all() for run in exact for output in run.outputs.values()):
        raise UnsupportedModel("the model gives infinities or NaN, even in float32")
    return compare_runs(*contenders, zip(exact, narrow, strict=True), samples.noun, samples.are_real)
