"""The front end of static embeddings, where tokenizing is nearly all the work. Texts get no special tokens."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import orjson

from bytemill.binding.word_pieces import CUT_TEXT, HARD_TEXT, WHOLE_TEXT, Split, all_hard
from bytemill.inputs.description import TextSettings
from bytemill.inputs.options import Side
from bytemill.inputs.text import INT32, INT64, Item, TextFrontEnd, Tokens, checked_string
from bytemill.inputs.word_pieces import pieces_for

_TEXTS_PER_CALL = 64  # as for any front end


class StaticFrontEnd(TextFrontEnd):
    """A text is cut to a number of characters, then to a number of tokens, and then may lose its unknown tokens."""

    slice_tokens = 2**14  # a token takes a thousandth of the time that it does in an encoder

    def __init__(self, settings: TextSettings, tokenizer_json: bytes) -> None:
        super().__init__(settings, tokenizer_json)
        assert settings.static
        self._most_characters, drops_unknown = settings.static.max_characters, settings.static.drops_unknown
        self._dropped = self.tokenizer.unknown_id if drops_unknown else None
        self._pieces = pieces_for(orjson.loads(tokenizer_json), drops_unknown)
        self.resident_bytes += self._pieces.nbytes if self._pieces else 0
        self.limit += f" or {self._most_characters:,} characters"

    def tokenize(
        self,
        texts: Sequence[Item],
        *,
        prompt_name: str | None = None,
        truncation_side: Side | None = None,
        max_text_tokens: int | None = None,
        first_index: int = 0,
        **_: Any,
    ) -> list[Tokens]:
        most = min(self.settings.max_tokens, max_text_tokens or self.settings.max_tokens)
        from_left = (truncation_side or self.settings.truncation_side) == "left"
        ids, offsets, marks = self.split(texts, self.prompt(prompt_name), most, from_left, first_index)
        packed = ids.tobytes()
        return [
            Tokens(stop - start, mark == CUT_TEXT, packed[4 * start : 4 * stop], b"", b"")
            for (start, stop), mark in zip(pairwise(offsets.tolist()), marks, strict=True)
        ]

    def split(self, texts: Any, prompt: str, most: int, from_left: bool, first_index: int) -> Split:
        """The tokens of all texts end to end, with at most `most` for each. None is left marked as hard."""
        long: Sequence[int] = ()
        try:  # the usual texts need no look at each
            is_plain = not prompt and max(map(len, texts)) <= self._most_characters
            joined = "\0".join(texts).encode() if is_plain else None
        except (TypeError, ValueError):
            joined = None
        if joined is None:
            size = self._most_characters
            texts = [prompt + checked_string(x, at, size + 1, from_left) for at, x in enumerate(texts, first_index)]
            long = [index for index, text in enumerate(texts) if len(text) > size]
            texts = [text[-size:] if from_left else text[:size] for text in texts]
            joined = "\0".join(texts).encode()
        found = self._pieces.split(joined, len(texts), most) if self._pieces else all_hard(len(texts))
        if HARD_TEXT in (marks := found[2]) or (from_left and CUT_TEXT in marks):
            found = self._with_hard_texts(found, texts, most, from_left)
        for index in long:
            found[2][index] = CUT_TEXT
        return found

    def _with_hard_texts(self, found: Split, texts: Sequence[str], most: int, from_left: bool) -> Split:
        """The library takes the texts that the native code could not, which learns their characters for next time."""
        ids, offsets, marks = found
        hard = [index for index, mark in enumerate(marks) if mark == HARD_TEXT or (from_left and mark == CUT_TEXT)]
        if self._pieces:
            self._pieces.learn(texts[index] for index in hard)
        rows: list[Any] = [ids[start:stop] for start, stop in pairwise(offsets.tolist())]
        for first in range(0, len(hard), _TEXTS_PER_CALL):
            some = hard[first : first + _TEXTS_PER_CALL]
            for index, whole in zip(some, self.tokenizer.ids([texts[index] for index in some]), strict=True):
                kept = whole[-most:] if from_left else whole[:most]
                kept = [number for number in kept if number != self._dropped] if self._dropped in kept else kept
                rows[index], marks[index] = np.array(kept, INT32), CUT_TEXT if len(whole) > most else WHOLE_TEXT
        return np.concatenate(rows), np.array([0, *accumulate(map(len, rows))], INT64), marks
