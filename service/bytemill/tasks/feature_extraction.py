"""A vector for each text."""

from collections.abc import Sequence
from itertools import pairwise
from operator import itemgetter

from pydantic import Field

from bytemill.inputs.description import MULTIMODAL
from bytemill.inputs.options import RunOptions
from bytemill.inputs.text import TOKEN_VECTORS, Items, Text
from bytemill.tasks.inputs import are_texts, texts_in
from bytemill.tasks.task import FLOAT_BYTES, Positive, Request, Task, TextOptions
from bytemill.tensors import Array, Tensors

EMBEDDING = itemgetter("embedding")


class EmbeddingOptions(TextOptions):
    normalize: bool | None = Field(None, description="Whether each vector is given unit length.")
    dimensions: Positive | None = Field(None, description="Keep this many values, before normalizing.")


class FeatureExtraction(Task[EmbeddingOptions, Array]):
    """The result is float32 `[texts, width]`, for one text too."""

    name, noun, kinds, options_type = "feature-extraction", "an embedder", ("embedder", MULTIMODAL), EmbeddingOptions
    suits = staticmethod(are_texts)

    def __init__(self, width: int) -> None:
        self._width = width

    def prepare(self, inputs: object, options: EmbeddingOptions) -> Request[Array]:
        texts = texts_in("inputs", inputs, allow_blank=True)
        return self.embed(texts, options.for_run(normalize=options.normalize, dimensions=options.dimensions))

    def embed(self, texts: Sequence[Text], options: RunOptions) -> Request[Array]:
        return Request({"text": Items(texts)}, options, EMBEDDING, len(texts) * self._width * FLOAT_BYTES)

    def embed_tokens(self, texts: Sequence[Text], options: RunOptions) -> Request[list[Array]]:
        """For each text, `[tokens, width]` as it is before the pooling. The run counts their memory as it finds it."""
        return Request({"text": Items(texts)}, options._replace(by_token=True), _by_text, 0)


def _by_text(outputs: Tensors) -> list[Array]:
    return [outputs[TOKEN_VECTORS][start:stop] for start, stop in pairwise(outputs["offsets"].tolist())]
