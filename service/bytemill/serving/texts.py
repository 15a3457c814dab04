"""A request to a text model, and the slices that it runs in.

A slice is about SLICE_TOKENS tokens, from any number of requests. One trip to a compute thread tokenizes as many texts
as the slice needs and runs them, so tokenizing counts among the compute threads and costs no hand-over of its own.
"""

import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import groupby, islice
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from bytemill.errors import Error
from bytemill.inputs.description import Side
from bytemill.inputs.text import SLICE_TOKENS, Item, Part, Text, Tokens
from bytemill.runtime import Cost
from bytemill.runtime.text_model import TextModel
from bytemill.tensors import Array

_CHARACTERS_PER_TOKEN = 4  # in English. Only the order of work depends on this guess
_QUERY_TOKENS = SLICE_TOKENS // 4
# Texts are tokenized this many characters at a time. A slice ends early once a request has had the larger number.
_CHUNK_CHARACTERS, _SLICE_CHARACTERS = 2**13, 2**15
_ITEM_CHARACTERS = 16  # even an empty text takes as long as this many characters
_TOKEN_BYTES = 12


class TextOptions(NamedTuple):
    """How to treat a request's texts. None leaves the choice to the model, or for `truncate` to the server."""

    truncate: bool | None = None
    truncation_side: Side | None = None
    prompt_name: str | None = None
    max_second_tokens: int | None = None
    normalize: bool | None = None
    dimensions: int | None = None


DEFAULT_OPTIONS = TextOptions()


class TextWork:
    """One request's progress through its texts. It is in at most one slice at a time, and so on one thread."""

    def __init__(self, model: TextModel, items: Sequence[Item], options: TextOptions) -> None:
        self.model = model
        self.items = items
        self.options = options
        self.tokens = self.truncated = 0
        self.turns = 0  # the slices in which it has moved on
        self.memory_needed = 0  # set if its next text needs more than a slice is usually given
        self.done = False
        self.error: Exception | None = None
        self.outputs: dict[str, Array] = {}
        self._sizes = _sizes_of(items)
        self._queries: dict[Text, Part] = {}
        self._characters_left = sum(self._sizes)
        self._ready: deque[Tokens] = deque()  # tokenized, and not yet run
        self._tokenized = self._answered = 0
        self._rows: list[dict[str, Array]] = []
        self.guessed_tokens = self._guess_tokens_left()
        # A query is one text, or a few short ones. Someone is waiting for it, so it goes before longer requests.
        self.is_query = self.guessed_tokens <= (SLICE_TOKENS if len(items) == 1 else _QUERY_TOKENS)

    def extra_bytes(self) -> int:
        """The memory that it holds beyond its texts as UTF-8: their wider forms, and tokens that wait to run."""
        if self._characters_left <= _CHUNK_CHARACTERS // 8:
            return 0
        texts = {id(text): text for item in self.items for text in (item if isinstance(item, tuple) else (item,))}
        wide = sum(sys.getsizeof(text) for text in texts.values() if isinstance(text, str) and not text.isascii())
        most = self.model.front_end.settings.max_tokens
        tokens = sum(most if isinstance(item, tuple) else min(len(item), most) for item in self.items)
        return wide + (0 if self.options.truncate else _TOKEN_BYTES * tokens)

    @property
    def is_plain_query(self) -> bool:
        """Whether it can be tokenized together with others."""
        options = self.options
        is_plain = (options.prompt_name, options.truncation_side, options.max_second_tokens) == (None, None, None)
        return self.is_query and is_plain and not self._tokenized

    def offer(self, room: int, at_least_one: bool) -> list[Tokens] | None:
        """Its next texts, within `room` tokens. None if it has spent this slice on tokenizing alone."""
        # A request that forbids cuts is tokenized whole first, so that it is not refused after most of its work.
        if not self.options.truncate and self._tokenized < len(self.items):
            self.accept_tokens(self._tokenize(self._tokenized, self._chunk_end(self._tokenized, _SLICE_CHARACTERS)))
            if self._tokenized < len(self.items):
                return None
        offered: list[Tokens] = []
        characters = 0
        while room > 0:
            if len(offered) == len(self._ready):
                if self._tokenized == len(self.items) or characters >= _SLICE_CHARACTERS:
                    break
                end = self._chunk_end(self._tokenized, _CHUNK_CHARACTERS)
                characters += sum(self._sizes[self._tokenized : end])
                self.accept_tokens(self._tokenize(self._tokenized, end))
            text = self._ready[len(offered)]
            room -= text.length
            if room >= 0 or (at_least_one and not offered):
                offered.append(text)
        return offered

    def accept_tokens(self, tokens: Sequence[Tokens]) -> None:
        """Take the tokens of its next texts."""
        if not self.options.truncate:
            self.model.front_end.refuse_cuts(tokens, self._tokenized, self.options.max_second_tokens)
        self._ready += tokens
        self._tokenized += len(tokens)

    def accept_rows(self, rows: dict[str, Array], count: int) -> None:
        """Take the network's outputs for the first `count` texts that it offered."""
        self._rows.append(self.model.answer(rows, normalize=self.options.normalize, dimensions=self.options.dimensions))
        for _ in range(count):
            text = self._ready.popleft()
            self.tokens += text.length
            self.truncated += text.was_cut
        self._answered += count
        self.turns += 1
        self.memory_needed = 0
        if self._answered < len(self.items):
            self._characters_left -= sum(self._sizes[self._answered - count : self._answered])
            self.guessed_tokens = self._guess_tokens_left()
        else:
            first, *others = parts = self._rows
            self.outputs = {name: np.concatenate([p[name] for p in parts]) for name in first} if others else first
            self._rows, self.done = [], True

    def fail(self, error: Exception) -> None:
        self.error, self.done = error, True

    def _guess_tokens_left(self) -> int:
        texts, most = len(self.items) - self._answered, self.model.front_end.settings.max_tokens
        first = self.items[self._answered]
        queries = (texts - 1) * len(first[0]) if isinstance(first, tuple) else 0  # one query runs with each text
        return min((self._characters_left + queries) // _CHARACTERS_PER_TOKEN + 2 * texts, most * texts)

    def _chunk_end(self, start: int, characters: int) -> int:
        for index in range(start, len(self.items)):
            characters -= self._sizes[index] + _ITEM_CHARACTERS
            if characters < 0:
                return max(index, start + 1)
        return len(self.items)

    def _tokenize(self, start: int, stop: int) -> list[Tokens]:
        options = self.options
        return self.model.front_end.tokenize(
            self.items[start:stop],
            prompt_name=options.prompt_name,
            truncation_side=options.truncation_side,
            max_second_tokens=options.max_second_tokens,
            first_index=start,
            queries=self._queries,
        )


def _sizes_of(items: Sequence[Item]) -> list[int]:
    """The characters that each item adds. A query that stands for several texts counts once."""
    sizes, query = [], None
    for item in items:
        if isinstance(item, tuple):
            sizes.append(len(item[1]) + (0 if item[0] is query else len(item[0])))
            query = item[0]
        else:
            sizes.append(len(item))
    return sizes


def run_slice(works: Sequence[TextWork], allowed: Cost, check_cost: Callable[[Cost], None]) -> None:
    """Move requests for one model on by one slice, in their order. Those that find no room are left as they are.

    The slice shrinks until it costs no more than is `allowed`. `check_cost` raises for a text that could never run.
    """
    model = works[0].model
    _tokenize_together(model, [work for work in works if work.is_plain_query])
    picked: list[tuple[TextWork, Tokens]] = []
    room = SLICE_TOKENS
    for work in works:
        try:
            offered = work.offer(room, at_least_one=not picked)
        except Exception as error:
            work.fail(error)
            continue
        if offered is None:
            work.turns += 1
            if work.is_query:
                continue
        for text in offered or ():
            picked.append((work, text))
            room -= text.length
        if not offered or room <= 0:
            break
    if picked:
        _run(model, picked, allowed, check_cost)


def _tokenize_together(model: TextModel, works: Sequence[TextWork]) -> None:
    """One call to the library takes half as long as one for each. After a failure, each tries for itself."""
    if len(works) > 1:
        with suppress(Error):
            tokens = iter(model.front_end.tokenize([item for work in works for item in work.items]))
            for work in works:
                work.accept_tokens(list(islice(tokens, len(work.items))))


def _run(
    model: TextModel, picked: list[tuple[TextWork, Tokens]], allowed: Cost, check_cost: Callable[[Cost], None]
) -> None:
    first = picked[0][0]
    try:
        while True:
            tokens = [text for _, text in picked]
            cost = model.cost_of_tokens(tokens)
            if cost.memory_bytes <= allowed.memory_bytes and cost.work <= allowed.work:
                break
            if len(picked) == 1:
                check_cost(cost)
                first.memory_needed = cost.memory_bytes
                return
            picked = picked[: len(picked) // 2]
        rows, start = model.run_tokens(tokens), 0
    except Exception as error:
        if picked[-1][0] is first:
            first.fail(error)
        else:  # one request's texts must not fail another's
            for _, own in groupby(picked, itemgetter(0)):
                _run(model, list(own), allowed, check_cost)
        return
    for work, own in groupby(picked, itemgetter(0)):
        count = len(list(own))
        try:
            work.accept_rows({name: output[start : start + count] for name, output in rows.items()}, count)
        except Exception as error:
            work.fail(error)
        start += count
