"""How close each of some texts is to another."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bytemill.inputs.description import MULTIMODAL
from bytemill.inputs.text import Items
from bytemill.tasks.inputs import members_in, text_in, texts_in
from bytemill.tasks.scores import dot_products
from bytemill.tasks.task import Request, Task, TextOptions
from bytemill.tensors import Tensors


class SentenceSimilarity(Task[TextOptions, list[float]]):
    """The result is the cosine between `source_sentence` and each of `sentences`."""

    name, noun, kinds, options_type = "sentence-similarity", "an embedder", ("embedder", MULTIMODAL), TextOptions

    def __init__(self, width: int) -> None:
        self._width = width

    @staticmethod
    def suits(inputs: object) -> bool:
        return isinstance(inputs, Mapping) and "source_sentence" in inputs

    def inputs_in(self, tensors: Mapping[str, list[Any]]) -> object:
        source, *others = texts_in("text", super().inputs_in(tensors), allow_blank=True)
        return {"source_sentence": source, "sentences": others}

    def prepare(self, inputs: object, options: TextOptions) -> Request[list[float]]:
        source, others = members_in(inputs, "source_sentence", "sentences")
        texts = Items(
            [text_in("source_sentence", source, allow_blank=True), *texts_in("sentences", others, allow_blank=True)]
        )
        working_bytes = len(texts) * self._width * 16  # the products and their running sums, in float64
        return Request({"text": texts}, options.for_run(normalize=True), _cosines, working_bytes)


def _cosines(outputs: Tensors) -> list[float]:
    vectors = outputs["embedding"]
    return list(np.clip(dot_products(vectors[1:], vectors[0]), -1, 1).astype(np.float32).tolist())
