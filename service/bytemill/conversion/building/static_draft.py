"""Static embeddings: the mean of one row for each token, as model2vec or sentence-transformers computes it."""

import json
import statistics
from collections.abc import Mapping

import numpy as np

from bytemill.conversion.building.builder import Builder
from bytemill.conversion.building.onnx_file import Declared
from bytemill.conversion.building.staged_draft import StagedDraft
from bytemill.conversion.building.text_ends import INPUTS, EncoderSizes, TextEnds
from bytemill.conversion.check.sample_sets import Sample, SampleSet, sample_texts
from bytemill.conversion.options import Options
from bytemill.conversion.progress import Progress
from bytemill.conversion.sources.folder import within
from bytemill.conversion.sources.stored_tensors import INTEGER_TYPES
from bytemill.conversion.sources.tokenizer_files import FolderTokenizer
from bytemill.conversion.sources.weights import Checkpoint, Weights
from bytemill.conversion.text_folders import TextFolder
from bytemill.errors import UnsupportedModel
from bytemill.inputs.description import MAX_STATIC_CHARACTERS, MAX_TOKEN_LIMIT, Static
from bytemill.inputs.static_text import StaticFrontEnd
from bytemill.inputs.text import network_feeds

_TABLES = ("embedding.weight", "embeddings")  # as sentence-transformers and model2vec name theirs


class StaticDraft(StagedDraft):
    """There is no matrix to quantize, so every precision but float32 gives the same table."""

    inputs, kind, output, default_precision = INPUTS, "embedder", "embedding", "float16"

    def __init__(self, model: TextFolder, options: Options, progress: Progress) -> None:
        options.refuse(("pooling",), "not for static embeddings, which are always a mean")
        self._checkpoint = Checkpoint(model.folder, model.modules.path)
        self._weights, tensors = Weights(self._checkpoint), self._checkpoint.tensors
        self._table = next((name for name in _TABLES if name in tensors), "")
        if not self._table or len(shape := tensors[self._table].shape) != 2 or 0 in shape:
            raise UnsupportedModel(f"static embeddings need a matrix named {' or '.join(_TABLES)}")
        self._words = tensors["mapping"].shape[:1] if "mapping" in tensors else shape[:1]
        tokenizer, lengths = _read_tokenizer(model, sum(self._words))
        self._ends = ends = TextEnds(model, EncoderSizes(shape[1], MAX_TOKEN_LIMIT), options, tokenizer=tokenizer)
        self.max_tokens, is_model2vec = ends.text.max_tokens, model.modules.static == "model2vec"
        # model2vec first cuts a text to what its limit would hold in tokens of a typical length.
        characters = self.max_tokens * int(statistics.median(lengths)) if is_model2vec else MAX_STATIC_CHARACTERS
        static = Static(max_characters=min(max(characters, 1), MAX_STATIC_CHARACTERS), drops_unknown=is_model2vec)
        self._text = ends.text.model_copy(update={"static": static})
        front_end = StaticFrontEnd(self._text, tokenizer.document.encode())
        self._tokens = front_end.tokenize(sample_texts(options.samples, as_pairs=False))
        super().__init__((), self._embed, progress)

    def finish(self, graph: Builder, x: str) -> tuple[Declared, Mapping[str, str]]:
        self._checkpoint.refuse_unused([""])
        return self._ends.name_outputs(graph, x), self._ends.metadata(precision=graph.precision, text=self._text)

    def samples(self) -> SampleSet:
        """A text without tokens gives zeros, which have no direction to compare."""
        texts = [text for text in self._tokens if text.length] or self._tokens
        return SampleSet([Sample("a text", network_feeds([text], ["offsets"])) for text in texts], "texts")

    def _embed(self, graph: Builder, _: str) -> str:
        """Loading makes one embedding bag of these nodes. In `mapping`, several tokens may share a row."""
        weights, tensors, rows = self._weights, self._checkpoint.tensors, "ids"
        table = tensors[self._table]
        if "mapping" in tensors:
            mapping = weights.read_as_stored("mapping", self._words, INTEGER_TYPES)
            if not 0 <= mapping.min() <= mapping.max() < table.shape[0]:
                raise UnsupportedModel(f"'mapping' names a row that is not among the table's {table.shape[0]}")
            rows = graph.node("Gather", graph.constant("mapping", mapping.astype(np.int32)), "ids")
        if table.dtype == "I8":  # model2vec keeps no scale
            codes = graph.constant("table", weights.read_as_stored(self._table, table.shape, ["I8"]))
            stored = graph.node("DequantizeLinear", codes, graph.constant("one", np.array(1, np.float32)))
            x = graph.node("Gather", stored, rows)
        else:
            x = graph.lookup("table", weights.read(self._table, table.shape), rows)
        if "weights" in tensors:
            factors = graph.constant("weights", weights.read("weights", self._words).reshape(-1, 1))
            x = graph.node("Mul", x, graph.node("Gather", factors, "ids"))
        return self._ends.pool(graph, x)


def _read_tokenizer(model: TextFolder, words: int) -> tuple[FolderTokenizer, list[int]]:
    """Both libraries take tokenizer.json as it is. Also gives the length of each token."""
    config = model.folder.config(within(model.modules.path, "tokenizer.json"))
    try:
        own = config.values["model"]["vocab"]
        ids = dict(own) if isinstance(own, dict) else {text: number for number, (text, _) in enumerate(own)}
        ids |= {token["content"]: token["id"] for token in config.values.get("added_tokens", ())}
        lengths, last = list(map(len, ids)), int(max(ids.values()))
        unused = dict.fromkeys(("truncation", "padding", "post_processor", "decoder"))
        document = json.dumps(config.values | unused, ensure_ascii=False, separators=(",", ":")).encode().decode()
    except (LookupError, TypeError, ValueError) as error:
        raise UnsupportedModel(f"the model's tokenizer cannot be used: its file is damaged: {error!r:.200}") from None
    if last >= words:
        raise UnsupportedModel(f"the tokenizer gives the id {last}, and the model has {words} words")
    truncation = config.section("truncation")
    if model.modules.static == "model2vec" or not truncation.values:
        return FolderTokenizer(document, False, None, "right", {}), lengths
    is_left = truncation.choice("direction", ("Left", "Right"), "Right") == "Left"
    return FolderTokenizer(document, False, truncation.count("max_length"), "left" if is_left else "right", {}), lengths
