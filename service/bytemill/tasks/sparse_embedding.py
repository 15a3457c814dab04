"""For each text, a weight for some words of the model's vocabulary, as SPLADE gives them."""

from collections.abc import Sequence
from itertools import pairwise

from bytemill.inputs.options import RunOptions
from bytemill.inputs.text import Items, Text
from bytemill.tasks.inputs import are_texts, texts_in
from bytemill.tasks.task import ENTRY_BYTES, Request, Task, TextOptions
from bytemill.tensors import Tensors

Vectors = list[list[dict[str, float]]]

_USUAL_ENTRIES = 128  # a guess, for the answer's memory


class SparseEmbedding(Task[TextOptions, Vectors]):
    """The result has a list of each `index` and `value` for each text, for one text too, by rising index."""

    name, noun, kinds, options_type = "sparse-embedding", "a sparse embedder", ("sparse embedder",), TextOptions
    suits = staticmethod(are_texts)

    def prepare(self, inputs: object, options: TextOptions) -> Request[Vectors]:
        return self.embed(texts_in("inputs", inputs, allow_blank=True), options.for_run())

    def embed(self, texts: Sequence[Text], options: RunOptions) -> Request[Vectors]:
        return Request({"text": Items(texts)}, options, _vectors, len(texts) * _USUAL_ENTRIES * ENTRY_BYTES)


def _vectors(outputs: Tensors) -> Vectors:
    indices, values = outputs["indices"], outputs["values"]
    return [
        [
            {"index": index, "value": value}
            for index, value in zip(indices[start:stop].tolist(), values[start:stop].tolist(), strict=True)
        ]
        for start, stop in pairwise(outputs["offsets"].tolist())
    ]
