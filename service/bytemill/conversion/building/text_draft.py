"""A text model of a known architecture: its embeddings, each layer, and its head or pooling."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from bytemill.conversion.building.builder import Builder, Stage
from bytemill.conversion.building.onnx_file import Declared
from bytemill.conversion.building.shared_prefix import share_prefix
from bytemill.conversion.building.splade import splade
from bytemill.conversion.building.staged_draft import StagedDraft, Tolerance
from bytemill.conversion.building.text_ends import INPUTS, EncoderSizes, TextEnds
from bytemill.conversion.check.sample_sets import Sample, SampleSet, sample_texts
from bytemill.conversion.narrowing import default_precision
from bytemill.conversion.options import Options
from bytemill.conversion.progress import Progress
from bytemill.conversion.sources.weights import Checkpoint, Weights
from bytemill.conversion.text_folders import TextFolder
from bytemill.errors import UnsupportedModel
from bytemill.inputs.text import TextFrontEnd, network_feeds

_ENCODER_MODULES = ("embeddings.", "encoder.", "transformer.", "layers.", "final_norm.")
_OUTPUTS = {"reranker": "score", "classifier": "logits", "tagger": "logits"}

# Each is a little tighter than what we promise, since other texts will differ from the samples.
_EMBEDDER = Tolerance(True, 0.0009, 0.008)
_PLAIN_ENCODER = Tolerance(True, 0.0018, 0.02)  # its mean vector was never trained to be stable
_LOGITS = Tolerance(False, 0.04, math.inf)


class TextDraft(StagedDraft):
    inputs = INPUTS

    def __init__(self, model: TextFolder, options: Options, progress: Progress) -> None:
        assert model.encoder
        self._encoder = encoder = model.encoder
        sizes = EncoderSizes(encoder.width, encoder.max_positions, encoder.padding_position, encoder.last_token)
        self._ends = ends = TextEnds(model, sizes, options)
        front_end = ends.front_end()  # not kept: a large vocabulary takes hundreds of megabytes
        self._tokens = front_end.tokenize(sample_texts(options.samples, as_pairs=model.kind == "reranker"))
        self.max_tokens = encoder.max_tokens = front_end.settings.max_tokens
        self._answers = [_token_of(answer, front_end, encoder.vocabulary_size) for answer in model.modules.answers]
        self._is_causal, self.balances = model.is_causal_decoder, encoder.is_decoder
        encoder.takes_types = ends.takes_types and encoder.type_count > 1

        self.kind, self.output = model.kind, _OUTPUTS.get(model.kind, "embedding")
        self.default_precision = default_precision(self.output == "logits")
        self._splade = model.modules.splade
        self.tolerance = (
            _LOGITS if model.labels else _EMBEDDER if model.modules.pooling or self._splade else _PLAIN_ENCODER
        )
        if model.config.get("auto_map", {}) and not encoder.comes_with_code:
            self.notes = ("it follows transformers, and not the code that auto_map names, which is never run",)
        self._checkpoint = Checkpoint(model.folder, model.modules.path)
        encoder.fit(self._checkpoint.tensors)
        self._prefix = self._checkpoint.prefix_of(f"{encoder.word_table}.weight")
        self._body = Weights(self._checkpoint, self._prefix)
        super().__init__(self._body_stages(), self._head if model.has_head else ends.pool, progress)

    def finish(self, graph: Builder, x: str) -> tuple[Declared, Mapping[str, str]]:
        spare = tuple(self._prefix + name for name in self._encoder.spare_tensors)
        self._checkpoint.used |= {name for name in self._checkpoint.tensors if name.startswith(spare)}
        self._checkpoint.refuse_unused(self._prefix + name for name in _ENCODER_MODULES)
        outputs = self._ends.name_outputs(graph, x)
        # Any other pooling, or a tagger, needs the rows of the shared tokens too.
        pools = {node.attributes["mode"] for node in graph.nodes if node.op == "sequence_pool"}
        if self._is_causal and pools == {"last"} and not self._ends.text.skips_prompt:
            inputs, prefix = share_prefix(graph)
            self.inputs, outputs = {**self.inputs, **inputs}, {**outputs, **prefix}
        return outputs, self._ends.metadata(precision=graph.precision)

    def samples(self) -> SampleSet:
        """The word table can be most of a model, so the stages get only the rows that these texts use."""
        used, size = np.unique(network_feeds(self._tokens, ())["ids"]), self._encoder.vocabulary_size
        if used[-1] >= size:
            raise UnsupportedModel(f"the tokenizer gives the id {used[-1]}, and the model has {size} words")
        self.vocabulary = used.tolist()
        feeds = [network_feeds([text], INPUTS) for text in self._tokens]
        renumbered = (one | {"ids": np.searchsorted(used, one["ids"]).astype(np.int32)} for one in feeds)
        return SampleSet([Sample("a text", one) for one in renumbered], "texts")

    def _body_stages(self) -> Iterator[Stage]:
        yield lambda graph, _: self._encoder.embed(graph, self._body)
        for index in range(self._encoder.layer_count):
            yield partial(self._layer, index)

    def _layer(self, index: int, graph: Builder, x: str) -> str:
        return self._encoder.layer(graph, self._body, x, index)

    def _head(self, graph: Builder, x: str) -> str:
        if self._splade:
            return splade(self._encoder, self._checkpoint, self._body, self._splade, graph, x)
        if self._answers:
            return self._encoder.answer(graph, self._checkpoint, self._body, x, self._answers)
        if self.kind == "tagger":
            return self._encoder.tag(graph, Weights(self._checkpoint), x, self._ends.output_width)
        return self._encoder.classify(graph, self._body, Weights(self._checkpoint), x, self._ends.output_width)


def _token_of(answer: int | str, front_end: TextFrontEnd, vocabulary_size: int) -> int:
    (ids,) = front_end.tokenizer.ids([answer]) if isinstance(answer, str) else [[answer]]
    if len(ids) != 1 or ids[0] >= vocabulary_size:
        raise UnsupportedModel(
            f"the model would rank texts by the logit of {answer!r}, which is not one of its tokens; "
            "if it is an embedder, convert it with --pooling"
        )
    return ids[0]
