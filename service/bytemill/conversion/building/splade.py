"""SPLADE's head: a masked language model's logits, pooled over each text's tokens into a weight for each word."""

import numpy as np

from bytemill.conversion.architectures.encoder import Encoder
from bytemill.conversion.building.builder import Builder
from bytemill.conversion.sources.sentence_modules import Splade
from bytemill.conversion.sources.weights import Checkpoint, Weights
from bytemill.tensors import Array, Shape

# The logits of this many words are pooled before the next are computed, so no array has every word for every token.
_WORDS = 2048


class _SomeWords(Weights):
    """The part of the last product that is for some of the `count` words, as a module of its own."""

    def __init__(self, checkpoint: Checkpoint, name: str, tensors: dict[str, str], count: int, words: slice) -> None:
        super().__init__(checkpoint)
        self.name, self._tensors, self._count, self._words = f"{name}.{words.start}", tensors, count, words

    def read(self, name: str, shape: Shape, rows: slice = slice(None)) -> Array:
        return super().read(self._tensors[name], (self._count, *shape[1:]), self._words)


def splade(encoder: Encoder, checkpoint: Checkpoint, body: Weights, settings: Splade, graph: Builder, x: str) -> str:
    """From `[tokens, width]` to `[texts, words]`."""
    x, width, decoder, has_bias = encoder.masked_head(graph, Weights(checkpoint), x)
    # A file leaves out the decoder's tensors where they are tied to the word table, and to the head's own bias.
    tied = {"weight": f"{(body / encoder.word_table).name}.weight", "bias": f"{decoder.rpartition('.')[0]}.bias"}
    tensors = {role: own if (own := f"{decoder}.{role}") in checkpoint.tensors else tied[role] for role in tied}

    def saturated(y: str) -> str:
        y = graph.node("Relu", y)
        for _ in range(settings.logarithms):
            y = graph.node("Log", graph.node("Add", y, graph.constant("one", np.array(1, np.float32))))
        return y

    parts, count, is_summed = [], encoder.vocabulary_size, settings.pooling == "sum"
    for start in range(0, count, _WORDS):
        words = _SomeWords(checkpoint, decoder, tensors, count, slice(start, start + _WORDS))
        logits = graph.linear(x, [words], width, min(_WORDS, count - start), bias=has_bias)
        parts.append(graph.pool(saturated(logits) if is_summed else logits, settings.pooling))
    pooled = graph.node("Concat", *parts, axis=1)
    return pooled if is_summed else saturated(pooled)  # it only rises, so it can follow a maximum
