"""The text front end: from texts to tokens, and from tokens to the inputs of an encoder.

Texts are prompted and cut as sentence-transformers does it. Each text is tokenized by itself, so the tokens of
different callers can be listed together and run as one batch.
"""

import reprlib
import sys
from array import array
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from bytemill.errors import InvalidArgument, LimitExceeded, TextLimit, UnsupportedModel
from bytemill.inputs.description import Frame, TextSettings
from bytemill.inputs.framing import Framing
from bytemill.inputs.options import DEFAULT_OPTIONS, RunOptions, Side
from bytemill.inputs.prefix import Prefix
from bytemill.inputs.tokenizer import Piece, Template, Tokenizer
from bytemill.tensors import Array

Text = str | bytes
"""Bytes are UTF-8."""

Item = Text | tuple[Text, Text]
"""A text, or a query and a text."""

INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
NETWORK_INPUTS = {
    "ids": INT32,
    "positions": INT32,
    "types": INT32,
    "offsets": INT64,
    "pooled_offsets": INT64,
    "prompt_offsets": INT64,
}
TOKEN_VECTORS = "token_vectors"  # the output of an embedder's network that comes before its pooling

# The activations of this many tokens stay in the CPU's cache, and are enough to pay for reading the weights.
SLICE_TOKENS = 512

# Only the beginning of a long text is tokenized. A word that is split there may give other tokens than it would whole,
# so that part must hold this many tokens more than are kept. WordPiece gives up on words of over 100 characters.
_SPARE_TOKENS = 128
_CHARACTERS_PER_TOKEN = 8  # a first guess, which is ample for prose
_MAX_CHARACTERS = 2**18  # for a text of little but spaces, or of one endless word
_TEXTS_PER_CALL = 64  # the library's results are large, so few are held at a time


class Items(list[Item]):
    """Texts or pairs that any text model takes as they are, as its `text` input alone."""


class Window(NamedTuple):
    """Where some tokens lie in a text that is read whole."""

    skipped: int  # the text's tokens before these, without the special ones
    spans: Array  # as `Tokenizer.spans` gives them
    lead: int  # the special tokens before those
    own: slice  # the tokens for which no other window is better
    is_last: bool


class Tokens(NamedTuple):
    """One text or pair, ready to run. `length` includes the special tokens. The three columns are packed int32."""

    length: int
    was_cut: bool
    ids: bytes
    positions: bytes
    types: bytes
    window: Window | None = None
    by_token: bool = False  # each token is pooled alone. The texts of a run agree on that
    prompt_length: int = 0  # the first tokens, which the pooling leaves out


@dataclass(slots=True)
class Part:
    """The tokens of one text, or if it is not `whole`, of as much of it as could be needed.

    `count` is the number that the text would have uncut, once that is known.
    """

    ids: list[int]
    whole: bool
    count: float | None = None


class TextFrontEnd:
    """A model's tokenizer and its settings. Any number of threads may use it at once."""

    slice_tokens = SLICE_TOKENS

    def __init__(self, settings: TextSettings, tokenizer_json: bytes) -> None:
        self.settings, self.limit = settings, f"{settings.max_tokens} tokens"
        self.tokenizer = tokenizer = Tokenizer(tokenizer_json)
        self.single_room, self._pair_room = (
            settings.max_tokens - sum(map(len, template.specials)) for template in (tokenizer.single, tokenizer.pair)
        )
        if min(self.single_room, self._pair_room) < 1:
            raise UnsupportedModel(f"a limit of {settings.max_tokens} tokens leaves no room beside the special tokens")
        self._first_window = _CHARACTERS_PER_TOKEN * (settings.max_tokens + _SPARE_TOKENS)
        self._last_window = max(_MAX_CHARACTERS, 4 * self._first_window)
        first = 0 if settings.padding_position is None else settings.padding_position + 1
        self._positions = _packed(range(first, first + settings.max_tokens))
        self._single_is_untyped = not any(_types(tokenizer.single, [[0]]))
        self.resident_bytes = tokenizer.resident_bytes + len(self._positions)

    def tokenize(
        self,
        texts: Sequence[Item],
        *,
        prompt_name: str | None = None,
        truncation_side: Side | None = None,
        max_text_tokens: int | None = None,
        hypotheses: int = 0,
        first_index: int = 0,
        queries: dict[Text, Part] | None = None,
    ) -> list[Tokens]:
        """The tokens of each text or pair, cut to the model's limit.

        A prompt goes before the first text of a pair, and `max_text_tokens` limits the last. A caller that
        tokenizes a long list in parts gives each call its `first_index`, for errors, and the same `queries`, in which
        the latest query is kept so that it is tokenized once. `hypotheses` is as in `RunOptions`.
        """
        prompt, from_left = self.prompt(prompt_name), (truncation_side or self.settings.truncation_side) == "left"
        if frame := self.settings.prompted_frame if prompt else self.settings.frame:
            framed = self._framed(frame, texts, prompt, from_left, max_text_tokens, first_index)
            return self._without_ends(list(framed))
        most, single_room = self._last_window + 1, min(self.single_room, max_text_tokens or self.single_room)
        results: list[Tokens] = []
        queries = {} if queries is None else queries
        for start in range(0, len(texts), _TEXTS_PER_CALL):
            items = texts[start : start + _TEXTS_PER_CALL]
            strings = [
                checked_string(item[-1], index, most, from_left)
                if isinstance(item, tuple)
                else prompt + checked_string(item, index, most, from_left)
                for index, item in enumerate(items, first_index + start)
            ]
            for item, last in zip(items, self._parts(strings, from_left), strict=True):
                if not isinstance(item, tuple):
                    part = _cut(last, single_room, from_left)
                    results.append(self.framed(part.ids, was_cut=not part.whole))
                    continue
                if not isinstance(item[0], Text) or item[0] not in queries:
                    query = prompt + checked_string(item[0], first_index + len(results), most, from_left, "query")
                    queries.clear()
                    (queries[item[0]],) = self._parts([query], from_left)
                parts = queries[item[0]], _cut(last, max_text_tokens, from_left)
                if hypotheses and len(last.ids) < self._pair_room:
                    parts = _cut(parts[0], self._pair_room - len(last.ids), from_left), last
                results.append(self._pair(*parts, self._is_first_longer(*parts, item, prompt, from_left), from_left))
        if prompt and self.settings.skips_prompt:
            length = self._prompt_length(prompt, from_left)
            results = [text._replace(prompt_length=min(length, text.length)) for text in results]
        return self._without_ends(results)

    def refuse_cuts(
        self, tokens: Sequence[Tokens], first_index: int = 0, options: RunOptions = DEFAULT_OPTIONS
    ) -> None:
        """Raise for the first text that has lost a part, for a caller who did not ask for that."""
        for index, text in enumerate(tokens, first_index):
            if text.was_cut:
                other = f", or the request's of {options.max_text_tokens}" if options.max_text_tokens else ""
                which = f"{index // options.hypotheses}, with a label," if options.hypotheses else index
                raise TextLimit(
                    f"text {which} is longer than the model's limit of {self.limit}{other}; "
                    "split it, or ask for it to be cut: `truncate: true` in a request, truncate=True in Python, "
                    "or --truncate to the server or the command"
                )

    def pieces(self, text: Text, *, prompt_name: str | None = None, add_special_tokens: bool = True) -> list[Piece]:
        """Every token of a text, uncut, with its place in the prompt and text."""
        string = self.prompt(prompt_name) + checked_string(text, 0, self._last_window + 1)
        if len(string) > self._last_window:
            raise LimitExceeded(f"the text has more than {self._last_window:,} characters, which is the limit")
        return self.tokenizer.pieces(string, add_special_tokens)

    def decode(self, ids: Sequence[int], *, skip_special_tokens: bool = True) -> str:
        """The text that tokens stand for, as nearly as the tokenizer can tell."""
        return self.tokenizer.decode(ids, skip_special_tokens)

    def prompt(self, name: str | None) -> str:
        """The prompt of this name, or the default one."""
        prompts = self.settings.prompts
        if name is None and (name := self.settings.default_prompt) is None:
            return ""
        if name not in prompts:
            raise InvalidArgument(f"there is no prompt {reprlib.repr(name)}; the model has {list(prompts) or 'none'}")
        return prompts[name]

    def _framed(
        self, frame: Frame, items: Sequence[Item], prompt: str, from_left: bool, most: int | None, first_index: int
    ) -> Iterator[Tokens]:
        framings: dict[str, Framing] = {}
        for index, item in enumerate(items, first_index):
            query, text = (
                checked_string(given, index, self._last_window + 1, from_left, role)
                for given, role in zip(item if isinstance(item, tuple) else ("", item), ("query", "text"), strict=True)
            )
            if query not in framings:
                limit = self.settings.max_tokens
                framings = {query: Framing(frame, prompt, query, limit, from_left, self.tokenizer.ids)}
            framing = framings[query]
            (part,) = self._parts([text.strip() if framing.trims else text], from_left, framing.before, framing.after)
            ids = framing.cut(part.ids, most)
            is_whole = (
                framing.whole and part.whole and ids is part.ids and max(len(query), len(text)) <= self._last_window
            )
            yield Tokens(len(ids), not is_whole, _packed(ids), self._positions_of(ids), bytes(4 * len(ids)))

    def _prompt_length(self, prompt: str, from_left: bool) -> int:
        """As sentence-transformers counts it: the prompt's tokens as a text by itself, less a last special one."""
        before, after = self.tokenizer.single.specials
        ids = before + _cut(self._parts([prompt], from_left)[0], self.single_room, from_left).ids + after
        return len(ids) - any(map(self.tokenizer.is_special, ids[-1:]))

    def _without_ends(self, tokens: list[Tokens]) -> list[Tokens]:
        if self.settings.dropped_end is not None:
            for index, text in enumerate(tokens):
                kept = np.flatnonzero(np.frombuffer(text.ids, INT32) != self.settings.dropped_end)
                size = 4 * min(int(kept.max(initial=0)) + 1, text.length)
                tokens[index] = text._replace(
                    length=size // 4, ids=text.ids[:size], positions=text.positions[:size], types=text.types[:size]
                )
        return tokens

    def _parts(self, strings: list[str], from_left: bool, before: str = "", after: str = "") -> list[Part]:
        """Tokenize no more of each text than it takes to fill the limit."""

        def part_of(text: str) -> str:
            return before + (text[-window:] if from_left else text[:window]) + after

        window, enough = self._first_window, self.settings.max_tokens + _SPARE_TOKENS
        found = self.tokenizer.ids([*map(part_of, strings)])
        parts = []
        for text, ids in zip(strings, found, strict=True):
            window = self._first_window
            while window < len(text) and len(ids) < enough and window < self._last_window:
                window = min(4 * window, self._last_window)
                (ids,) = self.tokenizer.ids([part_of(text)])
            parts.append(Part(ids, True, len(ids)) if len(text) <= window else Part(ids, False))
        return parts

    def framed(self, own: list[int], *, was_cut: bool) -> Tokens:
        """One text's tokens, which must fit the limit, with the special ones around them."""
        template = self.tokenizer.single
        before, after = template.specials
        ids, settings = before + own + after, self.settings
        if settings.end_id is not None and settings.end_id in own:
            del ids[ids.index(settings.end_id, len(before)) + 1 :]
        if settings.padding_id is not None:
            ids += [settings.padding_id] * (settings.max_tokens - len(ids))
        types = b"" if self._single_is_untyped else _packed(_types(template, [own])[: len(ids)])
        return Tokens(len(ids), was_cut, _packed(ids), self._positions_of(ids), types.ljust(4 * len(ids), b"\0"))

    def _is_first_longer(
        self, first: Part, second: Part, pair: tuple[Text, Text], prompt: str, from_left: bool
    ) -> bool:
        """Where the odd token depends on it, and what has been tokenized cannot tell, the rest is counted too."""
        shorter, longer = sorted((first, second), key=lambda part: len(part.ids))
        is_known = shorter.count is not None and shorter.count + _SPARE_TOKENS < len(longer.ids)
        if is_known or self._pair_room % 2 == 0 or len(shorter.ids) <= self._pair_room // 2:
            return len(first.ids) > len(second.ids)
        return self._count(first, prompt, pair[0], from_left) > self._count(second, "", pair[1], from_left)

    def _count(self, part: Part, prompt: str, text: Text, from_left: bool) -> float:
        """What lies past the last window is never tokenized. It is taken to have as many tokens for its size."""
        if part.count is None:
            window = checked_string(text, 0, self._last_window, from_left)
            size = len(text.encode(errors="replace") if isinstance(text, str) else text)
            part.count = len(self.tokenizer.ids([prompt + window])[0]) * size / max(len(window.encode()), 1)
        return part.count

    def _pair(self, first: Part, second: Part, is_first_longer: bool, from_left: bool) -> Tokens:
        """The longer text gives way first. If both must, it keeps the odd token."""
        room, template = self._pair_room, self.tokenizer.pair
        if not is_first_longer:
            first = _cut(first, room // 2, from_left)
            second = _cut(second, room - len(first.ids), from_left)
        else:
            second = _cut(second, room // 2, from_left)
            first = _cut(first, room - len(second.ids), from_left)
        before, between, after = template.specials
        ids = before + first.ids + between + second.ids + after
        types = _packed(_types(template, [first.ids, second.ids]))
        return Tokens(len(ids), not (first.whole and second.whole), _packed(ids), self._positions_of(ids), types)

    def _positions_of(self, ids: list[int]) -> bytes:
        padding = self.settings.padding_position
        if padding is None or padding not in ids:
            return self._positions[: 4 * len(ids)]
        # The text spells out the padding token, which these models pass over when they count.
        counts = accumulate(number != padding for number in ids)
        return _packed([padding + count * (number != padding) for number, count in zip(ids, counts, strict=True)])


def network_feeds(tokens: Sequence[Tokens], names: Collection[str]) -> dict[str, Array]:
    """Those of NETWORK_INPUTS that are in `names`, with the texts end to end."""
    lengths, _, ids, positions, types, *_ = zip(*tokens, strict=True)
    feeds: dict[str, Array] = {"ids": np.frombuffer(b"".join(ids), INT32)}
    if "offsets" in names:
        feeds["offsets"] = np.array([0, *accumulate(lengths)], INT64)
        if "pooled_offsets" in names:
            feeds["pooled_offsets"] = np.arange(len(feeds["ids"]) + 1) if tokens[0].by_token else feeds["offsets"]
    if "prompt_offsets" in names:
        parts = (size for text in tokens for size in (text.prompt_length, text.length - text.prompt_length))
        feeds["prompt_offsets"] = np.array([0, *accumulate(parts)], INT64)
    if "positions" in names:
        feeds["positions"] = np.frombuffer(b"".join(positions), INT32)
    if "types" in names:
        feeds["types"] = np.frombuffer(b"".join(types), INT32)
    return feeds


def slices(
    tokens: Sequence[Tokens], most_tokens: int = SLICE_TOKENS, prefix: Prefix | None = None
) -> Iterator[Sequence[Tokens]]:
    """Runs of consecutive texts, each within `most_tokens` unless one text alone is longer.

    Tokens that are in the `prefix` do not count.
    """
    start, total, prefix = 0, 0, prefix or Prefix()
    for index, text in enumerate(tokens):
        total += prefix.own_length(text)
        if total > most_tokens or not index:
            if index:
                yield tokens[start:index]
            start, total = index, prefix.lead(tokens[index : index + 2])
    if tokens:
        yield tokens[start:]


def checked_string(
    text: object, index: int, most: int = sys.maxsize, from_left: bool = False, role: str = "text"
) -> str:
    """At most `most` characters of a text, as the tokenizer can take them. `role` and `index` are for the error.

    No more than that is decoded, since one emoji makes Python keep every character of a string in four bytes.
    """
    try:
        if isinstance(text, bytes):
            size = 4 * most
            if len(text) > size:
                cut = len(text) - size if from_left else size
                cut = next((at for at in range(cut, cut - 4, -1) if text[at] & 0xC0 != 0x80), cut)  # between characters
                text = text[cut:] if from_left else text[:cut]
            text = text.decode()
        if isinstance(text, str):
            text = text[-most:] if from_left else text[:most]
            if not text.isascii():
                text.encode()  # fails on half of a surrogate pair
            return text
    except (UnicodeDecodeError, UnicodeEncodeError) as error:
        raise InvalidArgument(f"{role} {index} is not valid Unicode at {error.start}: {error.reason}") from None
    raise InvalidArgument(f"{role} {index} is of type {type(text).__name__}; it must be a string, or UTF-8 bytes")


def _cut(part: Part, most: int | None, from_left: bool) -> Part:
    if most is None or len(part.ids) <= most:
        return part
    return Part(part.ids[len(part.ids) - most :] if from_left else part.ids[:most], False, most)


def _types(template: Template, texts: list[list[int]]) -> list[int]:
    types = list(template.special_types[0])
    for ids, text_type, after in zip(texts, template.text_types, template.special_types[1:], strict=True):
        types += [text_type] * len(ids) + after
    return types


def _packed(numbers: Sequence[int]) -> bytes:
    return array("I", numbers).tobytes()
