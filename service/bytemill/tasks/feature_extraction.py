"""A vector for each text."""

from collections.abc import Mapping, Sequence
from operator import itemgetter

from pydantic import Field

from bytemill.inputs.options import RunOptions
from bytemill.inputs.text import Items, Text
from bytemill.tasks.inputs import is_image, texts_in
from bytemill.tasks.task import FLOAT_BYTES, Positive, Request, Task, TextOptions
from bytemill.tensors import Array

_EMBEDDING = itemgetter("embedding")


class EmbeddingOptions(TextOptions):
    normalize: bool | None = Field(None, description="Whether each vector is given unit length.")
    dimensions: Positive | None = Field(None, description="Keep this many values, before normalizing.")


class FeatureExtraction(Task[EmbeddingOptions, Array]):
    """The result is float32 `[texts, width]`, for one text too."""

    name, noun, kinds, options_type = "feature-extraction", "an embedder", ("embedder",), EmbeddingOptions

    def __init__(self, width: int) -> None:
        self._width = width

    @staticmethod
    def suits(inputs: object) -> bool:
        return not isinstance(inputs, Mapping) and not is_image(inputs)

    def prepare(self, inputs: object, options: EmbeddingOptions) -> Request[Array]:
        texts = texts_in("inputs", inputs, allow_blank=True)
        return self.embed(texts, options.for_run(normalize=options.normalize, dimensions=options.dimensions))

    def embed(self, texts: Sequence[Text], options: RunOptions) -> Request[Array]:
        return Request({"text": Items(texts)}, options, _EMBEDDING, len(texts) * self._width * FLOAT_BYTES)
