"""Static embeddings: a text model whose network is one embedding bag."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bytemill.binding.word_pieces import CUT_TEXT
from bytemill.errors import UnsupportedModel
from bytemill.inputs.description import Description
from bytemill.inputs.static_text import StaticFrontEnd
from bytemill.runtime.model import Model
from bytemill.runtime.text_model import TextModel
from bytemill.tensors import Array

_TEXTS_PER_RUN = 256


class StaticModel(TextModel):
    """`run` makes no Python object for each text, since that would take as long as embedding it."""

    front_end: StaticFrontEnd

    def __init__(self, network: Model, description: Description, front_end: StaticFrontEnd) -> None:
        super().__init__(network, description, front_end)
        if description.kind != "embedder" or {spec.name for spec in network.inputs} != {"ids", "offsets"}:
            raise UnsupportedModel("static embeddings must be an embedder whose graph takes only ids and offsets")
        self.token_work = self.answers.width
        self._output = "normalized" if description.normalize else "pooled"
        self._most, self._from_left = front_end.settings.max_tokens, front_end.settings.truncation_side == "left"

    def run(self, feeds: Mapping[str, Any], seed: int = 0) -> dict[str, Array]:
        texts: Any = feeds.get("text") if type(feeds) is dict and len(feeds) == 1 else None
        if type(texts) is not list:
            texts = self.texts_of(feeds)
        if len(texts) <= _TEXTS_PER_RUN:
            return {"embedding": self._embed(texts, 0)}
        starts = range(0, len(texts), _TEXTS_PER_RUN)
        return {"embedding": np.concatenate([self._embed(texts[at : at + _TEXTS_PER_RUN], at) for at in starts])}

    def _embed(self, texts: Any, first_index: int) -> Array:
        front_end = self.front_end
        ids, offsets, marks = front_end.split(texts, front_end.prompt(None), self._most, self._from_left, first_index)
        if CUT_TEXT in marks and not self._limits.truncate:
            front_end.refuse_cuts(front_end.tokenize(texts), first_index)
        return self._network.run({"ids": ids, "offsets": offsets})[self._output]
