"""The entities in each text, as transformers' pipeline finds them from a label for each token."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import itemgetter
from typing import Any, Literal, NamedTuple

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


class _Unit(NamedTuple):
    """A token, or the tokens of a word, with one label."""

    first: int
    stop: int
    label: int
    score: float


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
        names = {label: self._label(label) for label in set(labels)}

        def spelled(at: int) -> str:
            number, start, end = spans[at]
            return text[start:end] if number == tokenizer.unknown_id else tokenizer.token(number)

        if strategy == "none":
            return [
                {"entity": names[label], "score": best[at], "index": index + at, "word": spelled(at)}
                | {"start": spans[at][1], "end": spans[at][2]}
                for at, label in enumerate(labels)
                if names[label] not in ignored
            ]

        def word(first: int, stop: int) -> _Unit:
            if strategy == "average" and stop - first > 1:
                means = scores[first:stop].cumsum(axis=0, dtype=np.float64)[-1] / (stop - first)
                return _Unit(first, stop, int(means.argmax()), float(means.max()))
            at = max(range(first, stop), key=best.__getitem__) if strategy == "max" else first
            return _Unit(first, stop, labels[at], best[at])

        firsts = [at for at, span in enumerate(spans) if strategy == "simple" or not at or self._begins(text, *span)]
        entities = []
        for group in self._groups([word(*bounds) for bounds in pairwise([*firsts, len(spans)])]):
            if (name := self._label(group[0].label).split("-", 1)[-1]) in ignored:
                continue
            words = [[*map(spelled, range(unit.first, unit.stop))] for unit in group]
            parts = [tokens[0] if strategy == "simple" else tokenizer.joined(tokens) for tokens in words]
            score = float(np.float32(math.fsum(unit.score for unit in group) / len(group)))
            entity = {"entity_group": name, "score": score, "word": tokenizer.joined(parts)}
            entities.append(entity | {"start": spans[group[0].first][1], "end": spans[group[-1].stop - 1][2]})
        return entities

    def _begins(self, text: str, number: int, start: int, end: int) -> bool:
        """Whether a token begins a word. Unless the tokenizer marks the others, as with `##`, only a space shows it."""
        if number == self._tokenizer.unknown_id:
            return True
        if self._tokenizer.marks_subwords:
            return len(self._tokenizer.token(number)) == end - start
        return not start or " " in text[start - 1 : start + 1]

    def _groups(self, units: list[_Unit]) -> list[list[_Unit]]:
        """Neighbours of one type belong together, unless the second one's label begins with `B-`."""
        groups: list[list[_Unit]] = []
        former = None
        for unit in units:
            label = self._label(unit.label)
            kind = label[2:] if label.startswith(("B-", "I-")) else label
            if kind != former or label.startswith("B-"):
                groups.append([])
            groups[-1].append(unit)
            former = kind
        return groups

    def _label(self, number: int) -> str:
        return self._labels[number] if number < len(self._labels) else f"LABEL_{number}"


def _without_overlaps(entities: Entities) -> Entities:
    """Of entities that overlap, as those of two windows do, the longest stays, and of equal ones the surest."""
    kept: Entities = []
    for entity in sorted(entities, key=itemgetter("start")):
        if kept and entity["start"] < kept[-1]["end"]:
            kept[-1] = max(kept[-1], entity, key=lambda one: (one["end"] - one["start"], one["score"]))
        else:
            kept.append(entity)
    return kept
