"""A model that is one whole ONNX graph already."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import onnx

from bytemill.conversion import narrowing
from bytemill.conversion.building.draft import COMPARED_SAMPLES, Draft
from bytemill.conversion.building.onnx_file import Chunks
from bytemill.conversion.check.comparison import Run
from bytemill.conversion.check.sample_runs import checked_feeds, runs_of
from bytemill.conversion.check.sample_sets import SampleSet, samples_for
from bytemill.conversion.progress import Progress
from bytemill.errors import UnsupportedModel
from bytemill.graph.onnx.files import Content, ModelFiles
from bytemill.graph.onnx.framing import chunks_of
from bytemill.graph.onnx.inlining import with_weights
from bytemill.inputs.description import Description
from bytemill.inputs.image_settings import ImageSettings
from bytemill.runtime.loading import compile_content, model_of

_CALIBRATION_SAMPLES = 512


class OnnxDraft(Draft):
    """It keeps its precision by default. `proto` is narrowed in place, so it is written only once."""

    def __init__(self, proto: onnx.ModelProto, samples: Path | None, progress: Progress) -> None:
        self._proto, self._samples, self._progress = proto, samples, progress
        content = chunks_of(proto)
        self.source_bytes, self.model = sum(map(len, content)), model_of(compile_content(content))
        self.precision = self.default_precision = self.model.precision

    def write(self, precision: str, in_int16: Collection[str] = ()) -> Chunks:
        if precision == "int8" != self.precision and self.needs_calibration:
            from bytemill.conversion.calibration import quantize  # imports ONNX Runtime

            self._proto = quantize(self._proto, self._calibration_feeds())
        elif precision != self.precision:
            narrowing.narrow(self._proto, precision, self._progress)
        for entry in self._proto.metadata_props:
            for kind in (Description, ImageSettings):
                if entry.key == kind.key and (record := kind.parse(entry.value.encode())).precision != precision:
                    entry.value = record.model_copy(update={"precision": precision, "format": 2}).serialize()
        self._content = chunks_of(self._proto)
        del self._proto
        return self._content

    def samples(self) -> SampleSet:
        return samples_for(self.model, self._samples, COMPARED_SAMPLES)

    def runs(self, samples: SampleSet, precision: str, in_int16: Collection[str] = ()) -> Iterator[Run]:
        if precision == self.precision:
            return runs_of(self.model, samples)
        return runs_of(model_of(compile_content(self._content)), samples, progress=self._progress)

    def _calibration_feeds(self) -> Iterator[dict[str, object]]:
        samples = samples_for(self.model, self._samples, _CALIBRATION_SAMPLES).samples
        for done, sample in enumerate(samples, 1):
            yield dict(checked_feeds(sample, self.model))
            self._progress("calibrating", done, len(samples))


def parse_onnx(content: Content) -> onnx.ModelProto:
    """A model that has no other files."""
    return parse_with_weights(content, ModelFiles("", external_data=False).read, "the model")


def parse_with_weights(content: Content, read: Callable[[str], bytes], title: object) -> onnx.ModelProto:
    """The model with its external weights inside. `read` gives the file at a location."""
    try:
        return with_weights(content, read)
    except ValueError as error:
        raise UnsupportedModel(f"cannot read the external weights of {title}: {error}") from None
