"""An image model of a known architecture: its body, and any classifier after it."""

from collections.abc import Mapping

import numpy as np

from bytemill.conversion.architectures.vision import VisionNetwork
from bytemill.conversion.building.builder import Builder
from bytemill.conversion.building.draft import COMPARED_SAMPLES, Draft
from bytemill.conversion.building.onnx_draft import OnnxDraft, parse_onnx
from bytemill.conversion.building.onnx_file import Declared, serialize
from bytemill.conversion.building.staged_draft import StagedDraft
from bytemill.conversion.check.sample_runs import checked_feeds
from bytemill.conversion.check.sample_sets import SampleSet, samples_for
from bytemill.conversion.narrowing import default_precision
from bytemill.conversion.options import Options
from bytemill.conversion.progress import Progress
from bytemill.conversion.recognition import ImageFolder
from bytemill.conversion.sources.class_names import labels_of, scoring_in
from bytemill.conversion.sources.folder import Folder
from bytemill.conversion.sources.preprocessing import PROCESSOR_FILE, image_settings
from bytemill.conversion.sources.weights import Checkpoint, Weights
from bytemill.errors import UnsupportedModel
from bytemill.inputs.image_settings import ImageSettings
from bytemill.runtime.loading import compile_content, model_of
from bytemill.tensors import TensorSpec

_PIXELS = "pixel_values"


class ImageDraft(StagedDraft):
    def __init__(self, model: ImageFolder, options: Options, progress: Progress) -> None:
        self._network = network = model.network
        self._options = options
        self._settings = _settings(model.folder, network, options)
        if not model.labels:
            options.refuse(("labels",), "for classifiers, and this model has no head")
        self._labels = labels_of(model.labels, scoring_in(model.config), options.labels) if model.labels else None
        self.kind, self.output = model.kind, "logits" if model.labels else "embedding"
        self.needs_calibration = network.needs_calibration
        self.default_precision = default_precision(
            bool(model.labels), bool(options.samples) or not self.needs_calibration
        )
        size = self._settings.fixed_size or ("height", "width")
        self.inputs = {_PIXELS: (np.float32, ["images", network.channels, *size])}
        self._checkpoint = Checkpoint(model.folder, model.path)
        self._prefix = self._checkpoint.prefix_of(network.first_weight)
        super().__init__(network.stages(Weights(self._checkpoint, self._prefix), _PIXELS), self._head, progress)

    def finish(self, graph: Builder, x: str) -> tuple[Declared, Mapping[str, str]]:
        self._checkpoint.refuse_unused(self._prefix + name for name in self._network.modules)
        graph.node("Identity", x, name=self.output)
        width = len(self._labels.names) if self._labels else self._network.width
        records = self._settings.model_copy(update={"precision": graph.precision}), self._labels
        return {self.output: (np.float32, ["images", width])}, {one.key: one.serialize() for one in records if one}

    def samples(self) -> SampleSet:
        """Prepared by a model that has this one's front end, and no weights."""
        graph = Builder("float32")
        outputs: Declared = {graph.node("Identity", _PIXELS): (np.float32, None)}
        chunks = serialize(graph, self.inputs, outputs, {self._settings.key: self._settings.serialize()})
        front = model_of(compile_content(b"".join(chunks)))
        found = samples_for(front, self._options.samples, COMPARED_SAMPLES)
        return found._replace(samples=[one._replace(content=checked_feeds(one, front)) for one in found.samples])

    def for_calibration(self) -> Draft:
        draft = OnnxDraft(parse_onnx(b"".join(self.write("float32"))), self._options.samples, self._progress)
        draft.kind, draft.needs_calibration = self.kind, True
        return draft

    def _head(self, graph: Builder, x: str) -> str:
        if self._labels is None:
            return x
        weights = Weights(self._checkpoint) / self._network.head
        return graph.classifier(x, weights, self._network.width, len(self._labels.names))


def _settings(folder: Folder, network: VisionNetwork, options: Options) -> ImageSettings:
    if options.preprocess is None and not folder.has(PROCESSOR_FILE):
        raise UnsupportedModel(f"the model has no file {PROCESSOR_FILE}; give one to `bytemill convert --preprocess`")
    config = options.preprocess or folder.config(PROCESSOR_FILE)
    pixels = TensorSpec(_PIXELS, np.dtype(np.float32), (-1, network.channels, *(network.size or (-1, -1))))
    settings = image_settings(config, [pixels], network.processor)
    network.fit(settings.fixed_size, config.file)
    return settings.model_copy(
        update={"source": folder.hub_name, "commit": folder.commit, "reduced_decoding": options.full_decoding is False}
    )
