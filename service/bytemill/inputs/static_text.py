"""The front end of static embeddings, where tokenizing is nearly all the work. Texts get no special tokens."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import orjson

from bytemill.binding.word_pieces import CUT_TEXT, HARD_TEXT, WHOLE_TEXT, Split
from bytemill.inputs.description import TextSettings
from bytemill.inputs.known_words import KnownWords
from bytemill.inputs.options import Side
from bytemill.inputs.text import INT32, INT64, Item, TextFrontEnd, Tokens, checked_string
from bytemill.inputs.tokenizer import json_in
from bytemill.tensors import Array


class StaticFrontEnd(TextFrontEnd):
    """A text is cut to a number of characters, then to a number of tokens, and then may lose its unknown tokens."""

    slice_tokens = 2**14  # a token takes a thousandth of the time that it does in an encoder

    def __init__(self, settings: TextSettings, tokenizer_json: bytes) -> None:
        super().__init__(settings, tokenizer_json)
        assert settings.static
        self._most_characters, drops_unknown = settings.static.max_characters, settings.static.drops_unknown
        dropped = self.tokenizer.unknown_id if drops_unknown else None
        self._dropped = b"" if dropped is None else np.array(dropped, INT32).tobytes()
        self._pieces, self._drops_unknown = self.tokenizer.word_pieces, drops_unknown
        # Beside the native code, too few texts are left to be worth the memory.
        self.words = KnownWords(
            {} if self._pieces else orjson.loads(json_in(tokenizer_json)), self.tokenizer.library_ids
        )
        self.resident_bytes += self.words.nbytes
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
        rows = zip(_rows(ids, offsets), marks, strict=True)
        return [Tokens(len(row) // 4, mark == CUT_TEXT, row, b"", b"") for row, mark in rows]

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
        if not self._pieces:
            found = self._with_hard_texts(
                texts, [b""] * len(texts), bytearray([HARD_TEXT]) * len(texts), most, from_left
            )
        else:
            ids, offsets, marks = found = self._pieces.split(joined, len(texts), most, self._drops_unknown)
            if HARD_TEXT in marks or (from_left and CUT_TEXT in marks):
                self._pieces.learn(text for text, mark in zip(texts, marks, strict=True) if mark == HARD_TEXT)
                found = self._with_hard_texts(texts, _rows(ids, offsets), marks, most, from_left)
        for index in long:
            found[2][index] = CUT_TEXT
        return found

    def _with_hard_texts(
        self, texts: Sequence[str], rows: list[bytes], marks: bytearray, most: int, from_left: bool
    ) -> Split:
        """Fill in the rows of the texts that the native code did not take, or cut at the wrong end."""
        for index, mark in enumerate(marks):
            if mark == HARD_TEXT or (from_left and mark == CUT_TEXT):
                whole = self.words.packed_ids(texts[index])
                row = whole[-4 * most :] if from_left else whole[: 4 * most]
                if self._dropped and self._dropped in row:
                    ids = np.frombuffer(row, INT32)
                    row = ids[ids != np.frombuffer(self._dropped, INT32)].tobytes()
                rows[index], marks[index] = row, CUT_TEXT if len(whole) > 4 * most else WHOLE_TEXT
        offsets = np.array([0, *accumulate([len(row) // 4 for row in rows])], INT64)
        return np.frombuffer(b"".join(rows), INT32), offsets, marks


def _rows(ids: Array, offsets: Array) -> list[bytes]:
    packed = ids.tobytes()
    return [packed[4 * start : 4 * stop] for start, stop in pairwise(offsets.tolist())]
