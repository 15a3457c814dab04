"""For each kind of text model, what its network gives, and how the rows of some slices become a request's outputs."""

import math
from collections.abc import Sequence

import numpy as np

from bytemill.errors import BadField, UnsupportedModel
from bytemill.inputs.description import Description
from bytemill.inputs.options import RunOptions
from bytemill.inputs.text import INT32, INT64, TOKEN_VECTORS, Tokens
from bytemill.tasks.scores import check_dimensions, shortened
from bytemill.tensors import Tensors, TensorSpec

_FLOAT32 = np.dtype(np.float32)
_OFFSETS = TensorSpec("offsets", INT64, (-1,))


class TextOutputs:
    """A classifier's, which the others vary: the network's one output, with a row for each text.

    Where texts give different numbers of rows, `offsets` says at which row each starts, and then where the last ends.
    """

    inputs: tuple[str, ...] = ("text",)
    name, rank = "logits", 2
    needed = frozenset(["logits"])  # of the network
    by_token: frozenset[str] = frozenset()  # the network's outputs that have a row for each token
    reads_windows = False

    def __init__(self, description: Description, network: Sequence[TensorSpec]) -> None:
        """An upload's description may not fit its graph."""
        self._description, self._given = description, {spec.name: spec.shape for spec in network}
        row_counts = (-1, 1) if description.one_text_a_run else (-1,)
        fits = self._given.keys() == self.needed | (self.by_token & self._given.keys()) and all(
            (dtype, len(shape)) == (_FLOAT32, self.rank)
            and (shape[0] in row_counts or name in self.by_token)
            and -1 not in shape[1:]
            for name, dtype, shape in network
        )
        if not fits or len(rows := {self._given[name][1:] for name in self.needed}) != 1:
            names, unit = " and ".join(sorted(self.needed)), "token" if self.reads_windows else "text"
            raise UnsupportedModel(f"this {description.kind}'s graph must give {names}: float32, a row for each {unit}")
        self.specs: tuple[TensorSpec, ...] = (TensorSpec(self.name, _FLOAT32, (-1, *(row := rows.pop()))),)
        self.width = math.prod(row)
        if self.name == "logits" and len(description.labels) != self.width:
            raise UnsupportedModel(f"the model has {len(description.labels)} labels for {self.width} logits")

    def check(self, options: RunOptions) -> None:
        if options.dimensions is not None:
            raise BadField("dimensions", f"dimensions is for embedders, and the model is a {self._description.kind}")

    def is_ragged(self, options: RunOptions) -> bool:
        """Whether the outputs' size is unknown until the texts have run."""
        return _OFFSETS in self.specs or options.by_token

    def part(self, rows: Tensors, tokens: Sequence[Tokens], which: slice, options: RunOptions) -> Tensors:
        """The outputs for some of a slice's `tokens`, from the network's for all. Here `offsets` holds row counts."""
        return {self.name: rows[self.name][which]}

    def joined(self, parts: Sequence[Tensors]) -> Tensors:
        if len(parts) == 1 and "offsets" not in parts[0]:
            return parts[0]
        parts = parts or [{name: np.empty((0, *shape[1:]), dtype) for name, dtype, shape in self.specs}]
        outputs = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if "offsets" in outputs:
            outputs["offsets"] = np.concatenate([[0], outputs["offsets"].cumsum()])
        return outputs


class _Scores(TextOutputs):
    inputs, name, rank, needed = ("query", "text"), "score", 1, frozenset(["score"])


class _Embeddings(TextOutputs):
    """An embedding is cut to its first `dimensions`, and then normalized or not. By default the model decides which."""

    name, needed, by_token = "embedding", frozenset(["pooled", "normalized"]), frozenset([TOKEN_VECTORS])

    def check(self, options: RunOptions) -> None:
        if options.dimensions is not None:
            check_dimensions(options.dimensions, self.width)
        if options.by_token and TOKEN_VECTORS not in self._given:
            raise BadField(
                "model",
                "the model gives no vector for each token; "
                "that needs an encoder of texts alone, converted from its own weights by this release",
            )

    def part(self, rows: Tensors, tokens: Sequence[Tokens], which: slice, options: RunOptions) -> Tensors:
        if options.by_token:
            start, lengths = _first_row(tokens, which), [text.length for text in tokens[which]]
            return {TOKEN_VECTORS: rows[TOKEN_VECTORS][start : start + sum(lengths)], "offsets": np.array(lengths)}
        normalize = self._description.normalize if options.normalize is None else options.normalize
        if options.dimensions in (None, self.width):
            return {self.name: rows["normalized" if normalize else "pooled"][which]}
        return {self.name: shortened(rows["pooled"][which], options.dimensions, normalize=normalize)}


class _SparseVectors(TextOutputs):
    """The weights that are not zero, of one for each word of the vocabulary."""

    name, needed = "values", frozenset(["weights"])

    def __init__(self, description: Description, network: Sequence[TensorSpec]) -> None:
        super().__init__(description, network)
        self.specs = (TensorSpec("indices", INT32, (-1,)), TensorSpec("values", _FLOAT32, (-1,)), _OFFSETS)

    def part(self, rows: Tensors, tokens: Sequence[Tokens], which: slice, options: RunOptions) -> Tensors:
        weights = rows["weights"][which]
        texts, indices = np.divmod(places := np.flatnonzero(weights != 0), self.width)
        counts = np.bincount(texts, minlength=len(weights))
        return {"indices": indices.astype(INT32), "values": weights.take(places), "offsets": counts}


class _Tags(TextOutputs):
    """The logits of each token once, the special ones included, however many windows held it.

    With `by_token`, they are those of every window in turn, without the special tokens. `offsets` then parts the
    windows, `spans` is as in a `Window`, and `windows` has each one's first token's index and whether it ends its text.
    """

    by_token, reads_windows = frozenset(["logits"]), True

    def __init__(self, description: Description, network: Sequence[TensorSpec]) -> None:
        super().__init__(description, network)
        self.specs += (_OFFSETS,)

    def part(self, rows: Tensors, tokens: Sequence[Tokens], which: slice, options: RunOptions) -> Tensors:
        start, logits, windows, counts = _first_row(tokens, which), [], [], []
        for piece in tokens[which]:
            window = piece.window
            assert window
            inner = slice(window.lead, window.lead + len(window.spans))
            logits.append(rows["logits"][start : start + piece.length][inner if options.by_token else window.own])
            windows.append(window)
            counts += [len(window.spans)] if options.by_token else [window.skipped + piece.length] * window.is_last
            start += piece.length
        outputs = {"logits": np.concatenate(logits), "offsets": np.array(counts, INT64)}
        if options.by_token:
            outputs["spans"] = np.concatenate([window.spans for window in windows])
            outputs["windows"] = np.array([(window.skipped + window.lead, window.is_last) for window in windows])
        return outputs


OUTPUTS: dict[str, type[TextOutputs]] = {
    "embedder": _Embeddings,
    "reranker": _Scores,
    "classifier": TextOutputs,
    "tagger": _Tags,
    "sparse embedder": _SparseVectors,
}


def _first_row(tokens: Sequence[Tokens], which: slice) -> int:
    return sum(text.length for text in tokens[: which.start])
