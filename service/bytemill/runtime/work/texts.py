"""A request to a text model, and the slices that it runs in.

A slice is about SLICE_TOKENS tokens, from any number of requests. One trip to a compute thread tokenizes as many texts
as the slice needs and runs them, so tokenizing counts among the compute threads and costs no hand-over of its own.
"""

import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Self

from bytemill.errors import Error, TextLimit
from bytemill.inputs.options import RunOptions
from bytemill.inputs.prefix import Prefix
from bytemill.inputs.text import Item, Part, Text, Tokens
from bytemill.inputs.windows import STRETCH_CHARACTERS, windows
from bytemill.runtime.schedule import Cost
from bytemill.runtime.work.work import Limits, Work
from bytemill.tensors import Tensors

if TYPE_CHECKING:
    from bytemill.runtime.text_model import TextModel

_CHARACTERS_PER_TOKEN = 4  # in English. Only the order of work depends on this guess
_QUERY_FILL = 0.25
_FEW_CHARACTERS = 1024  # whose memory is not worth counting
# Texts are tokenized this many characters at a time. A slice ends early once a request has had the larger number.
_CHUNK_CHARACTERS, _SLICE_CHARACTERS = 2**13, 2**15
_TEXT_CHARACTERS = 16  # even an empty text takes as long as this many characters
_TOKEN_BYTES = 12
_COPIES = 6  # an output's parts, their join, and its JSON, which is four times as large


class TextWork(Work):
    """One request's progress through its texts. Its cost names memory only if a text needs more than slices get."""

    _reads_whole = False

    def __init__(self, model: "TextModel", texts: Sequence[Item], options: RunOptions, limits: Limits) -> None:
        self._model, self._texts, self._options, self._limits = model, texts, options, limits
        self._truncates = limits.truncate if options.truncate is None else options.truncate
        self._sizes = _sizes_of(texts)
        self._characters_left = sum(self._sizes)
        self._queries: dict[Text, Part] = {}
        self._ready: deque[Tokens] = deque()  # tokenized, and not yet run
        self._prefix = Prefix(model.prefix_width, shares=not options.by_token)
        self._tokenized = self._answered = self._prefix_bytes = 0
        self._parts: list[Tensors] = []
        self.items = len(texts)
        self._guess_cost()
        # A query is one text, or a few short ones.
        self.pace = "urgent" if self.fill <= (1 if self.items == 1 else _QUERY_FILL) else "bulk"
        # Such ones can be tokenized together.
        is_plain = (options.prompt_name, options.truncation_side, options.max_text_tokens) == (None, None, None)
        is_plain &= not (options.hypotheses or self._reads_whole)
        self._is_plain_query = is_plain and self.pace == "urgent"
        self._is_ragged = model.answers.is_ragged(options)
        self.held_bytes = 0 if self._is_ragged else 4 * self.items * model.answers.width
        if self._characters_left > _FEW_CHARACTERS or self.items > 1:
            self.held_bytes += self._bytes_of_texts()

    @classmethod
    def run(cls, works: Sequence[Self], allowed: Cost) -> None:
        """Move them on by one slice, in their order. Those that find no room are left as they are."""
        cls._tokenize_together([work for work in works if work._is_plain_query and not work._tokenized])
        picked: list[tuple[Self, list[Tokens]]] = []
        room = works[0]._model.front_end.slice_tokens
        for work in works:
            if picked and work._options.by_token != picked[0][0]._options.by_token:
                continue
            try:
                offered, room = work._offer(room, at_least_one=not picked)
            except Exception as error:
                work.outcome = error
                continue
            if not offered:
                break
            picked.append((work, offered))
            if room <= 0:
                break
        if picked:
            cls._run_picked(picked, allowed)

    @classmethod
    def _tokenize_together(cls, works: Sequence[Self]) -> None:
        """One call to the library takes half as long as one for each. After a failure, each tries for itself."""
        if len(works) > 1:
            with suppress(Error):
                tokens = iter(works[0]._model.front_end.tokenize([text for work in works for text in work._texts]))
                for work in works:
                    work._accept_tokens(list(islice(tokens, work.items)))

    @classmethod
    def _run_picked(cls, picked: list[tuple[Self, list[Tokens]]], allowed: Cost) -> None:
        """The slice loses its second half until it costs no more than is `allowed`."""
        first, tokens = picked[0][0], [text for _, texts in picked for text in texts]
        prefix = None if any(work._options.by_token for work, _ in picked) else first._prefix
        try:
            cost = first._model.cost_of_tokens(tokens, prefix)
            while cost.memory_bytes > allowed.memory_bytes or cost.work > allowed.work:
                if len(tokens) == 1:
                    first._limits.check_cost(cost)
                    first._guess_cost(cost.memory_bytes)
                    return
                del tokens[len(tokens) // 2 :]
                cost = first._model.cost_of_tokens(tokens, prefix)
            rows, start = first._model.run_tokens(tokens, prefix), 0
        except Exception as error:
            if len(picked) == 1:
                first.outcome = error
            else:  # one request's texts must not fail another's
                for own in picked:
                    cls._run_picked([own], allowed)
            return
        for work, texts in picked:
            if (stop := min(start + len(texts), len(tokens))) == start:
                break
            try:
                work._accept_rows(rows, tokens, slice(start, stop))
            except Exception as error:
                work.outcome = error
            start = stop

    def _offer(self, room: int, at_least_one: bool) -> tuple[list[Tokens], int]:
        """Its next texts, within `room` tokens, and the room that is left.

        There are none if it has spent this turn on tokenizing alone. A slice uses the prefix of its first request.
        """
        # A request that forbids cuts is tokenized whole first, so that it is not refused after most of its work.
        if not self._truncates and self._tokenized < self.items:
            self._tokenize(_SLICE_CHARACTERS)
            if self._tokenized < self.items:
                self.turns += 1
                return [], room
        offered: list[Tokens] = []
        characters = 0
        if at_least_one and self._prefix.most_tokens:  # the first two texts show what the prefix is
            while len(self._ready) < 2 and self._tokenized < self.items:
                characters += self._tokenize(_CHUNK_CHARACTERS)
        while room > 0:
            if len(offered) == len(self._ready):
                if self._tokenized == self.items or characters >= _SLICE_CHARACTERS:
                    break
                characters += self._tokenize(_CHUNK_CHARACTERS)
            text = self._ready[len(offered)]
            if at_least_one and not offered:
                length = self._prefix.lead([*islice(self._ready, 2)])
            elif (length := self._prefix.own_length(text) if at_least_one else text.length) > room:
                break
            offered.append(text)
            room -= length
        return offered, room

    def _tokenize(self, most_characters: int) -> int:
        """Tokenize its next texts, at least one, and give the number of their characters."""
        start, options = self._tokenized, self._options
        stop, characters = start + 1, self._sizes[start]
        while stop < self.items and characters + self._sizes[stop] <= most_characters:
            stop, characters = stop + 1, characters + self._sizes[stop] + _TEXT_CHARACTERS
        tokens = self._model.front_end.tokenize(
            self._texts[start:stop],
            prompt_name=options.prompt_name,
            truncation_side=options.truncation_side,
            max_text_tokens=options.max_text_tokens,
            hypotheses=options.hypotheses,
            first_index=start,
            queries=self._queries,
        )
        self._accept_tokens(tokens)
        return characters

    def _accept_tokens(self, tokens: Sequence[Tokens]) -> None:
        if not self._truncates:
            self._model.front_end.refuse_cuts(tokens, self._tokenized, self._options)
        self._ready += [text._replace(by_token=True) for text in tokens] if self._options.by_token else tokens
        self._tokenized += len(tokens)

    def _accept_rows(self, rows: Tensors, tokens: Sequence[Tokens], which: slice) -> None:
        """Take the network's outputs for these of a slice's tokens, which are the first that it offered."""
        self._parts.append(part := self._model.answer(rows, tokens, which, self._options))
        if self._is_ragged:  # it is copied, since a view would keep the whole slice's rows
            self._parts[-1] = {name: array.copy() for name, array in part.items()}
            self._hold(_COPIES * sum(array.nbytes for array in part.values()))
        count = 0
        for text in tokens[which]:
            self._ready.popleft()
            self.tokens += text.length
            self.truncated += text.was_cut
            count += not text.window or text.window.is_last
        self._answered += count
        self.turns += 1
        if self._answered < self.items:
            self.held_bytes += self._prefix.keys.nbytes - self._prefix_bytes
            self._prefix_bytes = self._prefix.keys.nbytes
            self._characters_left -= sum(self._sizes[self._answered - count : self._answered])
            self._guess_cost()
        else:
            self.outcome, self._parts = self._model.answers.joined(self._parts), []

    def _hold(self, size: int) -> None:
        """Count memory that could not be foreseen."""
        self.held_bytes += size
        self._limits.check_cost(Cost(self.held_bytes, 0))

    def _guess_cost(self, memory_bytes: int = 0) -> None:
        """The guess only decides who shares a slice, and who may overtake whom."""
        count, first = self.items - self._answered, self._texts[self._answered]
        characters = self._characters_left
        if count > 1 and isinstance(first, tuple):
            characters += (count - 1) * len(first[0])  # one query runs with each text
        tokens = characters // _CHARACTERS_PER_TOKEN + 2 * count
        if not self._reads_whole:
            tokens = min(tokens, self._model.front_end.settings.max_tokens * count)
        self.fill = tokens / (most := self._model.front_end.slice_tokens)
        self.cost = Cost(memory_bytes, min(tokens, most) * self._model.token_work)

    def _bytes_of_texts(self) -> int:
        """What they take beyond their UTF-8: the wider form of a `str`, and tokens that wait to run."""
        texts = {id(text): text for item in self._texts for text in (item if isinstance(item, tuple) else (item,))}
        wide = sum(sys.getsizeof(text) for text in texts.values() if isinstance(text, str) and not text.isascii())
        if self._truncates:
            return wide
        most = self._model.front_end.settings.max_tokens
        return wide + _TOKEN_BYTES * sum(most if isinstance(one, tuple) else min(len(one), most) for one in self._texts)


class WindowWork(TextWork):
    """A tagger's, in which a long text becomes several windows. Each counts as a text against the request's limit."""

    _reads_whole = True

    def __init__(self, model: "TextModel", texts: Sequence[Item], options: RunOptions, limits: Limits) -> None:
        super().__init__(model, texts, options, limits)
        self._truncates = False  # so its windows are all counted before any runs
        self._windows: Iterator[Tokens | None] = (
            window for at, text in enumerate(texts) for window in windows(model.front_end, text, at, options)
        )

    def _tokenize(self, most_characters: int) -> int:
        characters = 0
        while characters < most_characters and self._tokenized < self.items:
            if (tokens := next(self._windows)) is None:
                return characters + STRETCH_CHARACTERS
            if len(self._ready) == self._limits.max_texts:
                raise TextLimit(
                    f"the request's texts take more than {self._limits.max_texts} windows, which is --max-texts; "
                    "send them in several requests"
                )
            assert tokens.window
            self._ready.append(tokens)
            self._tokenized += tokens.window.is_last
            characters += _TEXT_CHARACTERS + tokens.length * _CHARACTERS_PER_TOKEN
        return characters

    def _bytes_of_texts(self) -> int:
        """Each is decoded whole, and a token with its span takes twice the usual."""
        return self._characters_left * (4 + 2 * _TOKEN_BYTES // _CHARACTERS_PER_TOKEN)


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
