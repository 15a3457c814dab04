"""The tokens that a request's texts start with, such as a prompt, or a reranker's instruction and query.

Where attention is causal, they have the same keys and values in every text. So only the first text computes them, and
the others, in that slice and in later ones, leave them out. No bit of an answer changes.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bytemill.errors import UnsupportedModel
from bytemill.tensors import Array, TensorSpec

if TYPE_CHECKING:
    from bytemill.inputs.text import Tokens

# What a graph that can share takes and gives besides. docs/stored-format.md defines them.
PAST, PREFIX_ROWS, SHARED, PREFIX = "past", "prefix_rows", "shared", "prefix"
PREFIX_INPUTS = PAST, PREFIX_ROWS, SHARED

_LEAST_TOKENS = 8  # fewer are not worth a change of the prefix
_MOST_BYTES = 2**26


class Prefix:
    """`width` is that of the graph's `past`, or 0 if it has none. `keys` has a row for each token computed so far."""

    def __init__(self, width: int = 0, shares: bool = True) -> None:
        self._ids = b""
        self.most_tokens = _MOST_BYTES // (4 * width) if width and shares else 0
        self.keys: Array = np.empty((0, width), np.float32)

    def lead(self, texts: Sequence["Tokens"]) -> int:
        """Start a slice with the first of these, and take what it shares with the second. Gives its `own_length`."""
        first = texts[0]
        if self.most_tokens:
            count = _shared(first, self._ids)
            self.keys = self.keys[:count]
            wanted = min(_shared(first, texts[1].ids), self.most_tokens) if len(texts) > 1 else 0
            self._ids = first.ids[: 4 * (wanted if wanted >= count + _LEAST_TOKENS else count)]
        return first.length - len(self.keys)

    def own_length(self, text: "Tokens") -> int:
        """How many of a later text's tokens the slice must compute."""
        return text.length - _shared(text, self._ids) if self._ids else text.length

    def split(self, texts: Sequence["Tokens"]) -> tuple[Sequence["Tokens"], dict[str, Array]]:
        """What is left of a slice's texts, and the graph's inputs that stand for the rest."""
        lengths = [self.lead(texts), *map(self.own_length, texts[1:])]
        shared = [text.length - length for text, length in zip(texts, lengths, strict=True)]
        rests = [
            text._replace(length=length, ids=text.ids[4 * count :])
            for text, length, count in zip(texts, lengths, shared, strict=True)
        ]
        rows = np.arange(len(self._ids) // 4 - len(self.keys), dtype=np.int64)
        return rests, {PAST: self.keys, PREFIX_ROWS: rows, SHARED: np.array(shared, np.int64)}


def prefix_width(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
    """That of a graph's `past`, or 0 if it has none. An uploaded graph may have only a part of what goes with that."""
    specs = {name: (dtype, shape) for name, dtype, shape in (*inputs, *outputs)}
    if PAST not in specs:
        return 0
    shape, numbers = specs[PAST][1], (np.dtype(np.int64), (-1,))
    keys = np.dtype(np.float32), (-1, max((*shape, 1)))
    wanted = {PAST: keys, PREFIX: keys, SHARED: numbers, PREFIX_ROWS: numbers, "positions": None, "types": None}
    if any(specs.get(name) != form for name, form in wanted.items()):
        raise UnsupportedModel(f"the graph's {', '.join(PREFIX_INPUTS)} and {PREFIX} do not fit a shared prefix")
    return int(shape[1])


def _shared(text: "Tokens", ids: bytes) -> int:
    """How many tokens both start with. A text's last is never shared, since the answer is read there."""
    count = max(min(text.length - 1, len(ids) // 4), 0)
    differs = np.frombuffer(text.ids, np.int32, count) != np.frombuffer(ids, np.int32, count)
    return int(differs.argmax()) if differs.any() else count
