"""Texts in the order of how well they answer a query."""

from collections.abc import Mapping, Sequence
from typing import Any

from bytemill.errors import BadField
from bytemill.inputs.description import Activation, Scoring
from bytemill.inputs.options import RunOptions
from bytemill.inputs.text import Items, Text
from bytemill.tasks.classification import ScoreOptions
from bytemill.tasks.inputs import members_in, text_in, texts_in
from bytemill.tasks.scores import best_first, scores_of
from bytemill.tasks.task import ENTRY_BYTES, Request, Task, TextOptions
from bytemill.tensors import Tensors

Ranking = list[dict[str, object]]


class Options(TextOptions, ScoreOptions):
    return_text: bool | None = None


class TextRanking(Task[Options, Ranking]):
    """The result has each text's `index` and `score`, the best first."""

    name, noun, kinds, options_type = "text-ranking", "a reranker", ("reranker",), Options

    def __init__(self, scoring: Scoring) -> None:
        self._scoring = scoring

    @staticmethod
    def suits(inputs: object) -> bool:
        return isinstance(inputs, Mapping) and "query" in inputs

    def inputs_in(self, tensors: Mapping[str, list[Any]]) -> object:
        if len(tensors.get("query", ())) != 1:
            raise BadField("query", "text-ranking takes one query, as the input 'query'")
        return {"query": tensors["query"][0], "texts": tensors.get("text")}

    def prepare(self, inputs: object, options: Options) -> Request[Ranking]:
        field = "documents" if isinstance(inputs, Mapping) and "documents" in inputs else "texts"
        query, given = members_in(inputs, "query", field)
        texts = texts_in(field, given, allow_blank=True)
        return self.rank(
            text_in("query", query),
            texts,
            options.for_run(),
            top=options.top_k,
            activation=options.function_to_apply,
            with_texts=bool(options.return_text),
        )

    def rank(
        self,
        query: Text,
        texts: Sequence[Text],
        options: RunOptions,
        *,
        top: int | None = None,
        activation: Activation | None = None,
        with_texts: bool = False,
    ) -> Request[Ranking]:
        def finish(outputs: Tensors) -> Ranking:
            logits = outputs["score"]
            # A softmax is across the texts, since each has one logit.
            rows = logits[None] if activation == "softmax" else logits[:, None]
            scores = scores_of(rows, self._scoring, activation).ravel().tolist()
            return [
                {"index": index, "score": scores[index]} | ({"text": texts[index]} if with_texts else {})
                for index in best_first(logits, top).tolist()
            ]

        size = len(texts) * ENTRY_BYTES + (sum(map(len, texts)) if with_texts else 0)
        return Request({"text": Items((query, text) for text in texts)}, options, finish, size)
