"""The entities in each text, as transformers' pipeline finds them from a label for each token."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import itemgetter
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from bytemill.inputs.options import RunOptions
from bytemill.inputs.text import Items, Text
from bytemill.inputs.tokenizer import Tokenizer
from bytemill.tasks.inputs import are_texts, nested_as, texts_in
from bytemill.tasks.scores import softmax
from bytemill.tasks.task import ENTRY_BYTES, LabelledTask, Names, Request
from bytemill.tensors import Array, Tensors

Entities = list[dict[str, Any]]
_Word = tuple[int, int]  # its first token, and the one after its last

_CHARACTERS_PER_ENTRY = 8  # a guess, for the answer's memory


class Options(BaseModel):
    aggregation_strategy: Literal["none", "simple", "first", "average", "max"] = Field(
        "simple", description="How tokens are joined into entities."
    )
    ignore_labels: Names = Field(["O"], description="Entities with these labels are left out.")
    stride: int | None = Field(
        None, ge=0, description="The tokens that one window of a long text shares with the next."
    )
    truncate: bool | None = Field(None, description="Read only the first window.")


class TokenClassification(LabelledTask[Options, list[Entities]]):
    """The answer is one list of entities for one text, and a list of those for a list of texts."""

    name, noun, kinds, options_type = "token-classification", "a tagger", ("tagger",), Options
    suits, answer = staticmethod(are_texts), staticmethod(nested_as)

    def __init__(self, labels: Sequence[str], tokenizer: Tokenizer) -> None:
        self._output, self._labels, self._tokenizer = "logits", labels, tokenizer

    def prepare(self, inputs: object, options: Options) -> Request[list[Entities]]:
        texts = texts_in("inputs", inputs, allow_blank=True)
        run = RunOptions(options.truncate, by_token=True, stride=options.stride)
        size = sum(map(len, texts)) * ENTRY_BYTES // _CHARACTERS_PER_ENTRY + len(texts) * ENTRY_BYTES
        return Request({"text": Items(texts)}, run, lambda outputs: list(self._by_text(texts, outputs, options)), size)

    def _by_text(self, texts: Sequence[Text], outputs: Tensors, options: Options) -> Iterator[Entities]:
        windows = zip(pairwise(outputs["offsets"].tolist()), outputs["windows"].tolist(), strict=True)
        for given in texts:
            text, found = given.decode() if isinstance(given, bytes) else given, []
            for (start, stop), (index, is_last) in windows:
                scores, spans = softmax(outputs["logits"][start:stop]), outputs["spans"][start:stop].tolist()
                found.append(self._in_window(text, scores, spans, index, options))
                if is_last:
                    break
            yield _without_overlaps([entity for some in found for entity in some]) if found[1:] else found[0]

    def _in_window(self, text: str, scores: Array, spans: list[list[int]], index: int, options: Options) -> Entities:
        """`index` is that of the window's first token, among all of the text's."""
        tokenizer, strategy, ignored = self._tokenizer, options.aggregation_strategy, set(options.ignore_labels)
        labels, best = scores.argmax(axis=1).tolist(), scores.max(axis=1).tolist()

        def spelled(at: int) -> str:
            number, start, end = spans[at]
            return text[start:end] if number == tokenizer.unknown_id else tokenizer.token(number)

        if strategy == "none":
            names = {label: self._label(label) for label in set(labels)}
            return [
                {"entity": names[label], "score": best[at], "index": index + at, "word": spelled(at)}
                | {"start": spans[at][1], "end": spans[at][2]}
                for at, label in enumerate(labels)
                if names[label] not in ignored
            ]

        # The first token of each word, which is given the word's label and score. In "simple", each token is a word.
        firsts = [at for at, span in enumerate(spans) if strategy == "simple" or not at or self._begins(text, *span)]
        words = list(pairwise([*firsts, len(spans)]))
        for first, stop in words if strategy in ("average", "max") else ():
            if stop - first > 1 and strategy == "max":
                at = max(range(first, stop), key=best.__getitem__)
                labels[first], best[first] = labels[at], best[at]
            elif stop - first > 1:
                means = scores[first:stop].cumsum(axis=0, dtype=np.float64)[-1] / (stop - first)
                labels[first], best[first] = int(means.argmax()), float(means.max())
        entities = []
        for name, group in self._groups(words, [labels[first] for first in firsts]):
            if name not in ignored:
                tokens = [[*map(spelled, range(*word))] for word in group]
                word = tokenizer.joined([one[0] if strategy == "simple" else tokenizer.joined(one) for one in tokens])
                score = float(np.float32(math.fsum([best[first] for first, _ in group]) / len(group)))
                start, end = spans[group[0][0]][1], spans[group[-1][1] - 1][2]
                entities.append({"entity_group": name, "score": score, "word": word, "start": start, "end": end})
        return entities

    def _begins(self, text: str, number: int, start: int, end: int) -> bool:
        """Whether a token begins a word. Unless the tokenizer marks the others, as with `##`, only a space shows it."""
        if number == self._tokenizer.unknown_id:
            return True
        if self._tokenizer.marks_subwords:
            return len(self._tokenizer.token(number)) == end - start
        return not start or " " in text[start - 1 : start + 1]

    def _groups(self, words: list[_Word], labels: list[int]) -> Iterator[tuple[str, list[_Word]]]:
        """Neighbours of one type belong together, unless the second one's label begins with `B-`."""
        names = {label: self._label(label) for label in set(labels)}
        types = {label: name[2:] if name.startswith(("B-", "I-")) else name for label, name in names.items()}
        opening = {label for label, name in names.items() if name.startswith("B-")}
        starts = [
            at for at, label in enumerate(labels) if not at or label in opening or types[label] != types[labels[at - 1]]
        ]
        for start, stop in pairwise([*starts, len(words)]):
            yield names[labels[start]].split("-", 1)[-1], words[start:stop]


def _without_overlaps(entities: Entities) -> Entities:
    """Of entities that overlap, as those of two windows do, the longest stays, and of equal ones the surest."""
    kept: Entities = []
    for entity in sorted(entities, key=itemgetter("start")):
        if kept and entity["start"] < kept[-1]["end"]:
            kept[-1] = max(kept[-1], entity, key=lambda one: (one["end"] - one["start"], one["score"]))
        else:
            kept.append(entity)
    return kept
