"""The native WordPiece and Unigram tokenizers."""

from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np

from bytemill._native import ffi, lib
from bytemill.tensors import Array

# What an entry of `characters` may be besides the code point that the character becomes. LONE is added to one.
UNSEEN, HARD, DROPPED, LONE = (
    lib.BM_UNSEEN_CHARACTER,
    lib.BM_HARD_CHARACTER,
    lib.BM_DROPPED_CHARACTER,
    lib.BM_LONE_CHARACTER,
)
WHOLE_TEXT, CUT_TEXT, HARD_TEXT = lib.BM_WHOLE_TEXT, lib.BM_CUT_TEXT, lib.BM_HARD_TEXT
FIRST_BYTE: int = lib.BM_FIRST_BYTE

Split = tuple[Array, Array, bytearray]
"""The ids of some texts end to end, the offsets that part them, and whether each text is whole, cut or hard."""

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)
_IDS, _OFFSETS, _MARKS = map(ffi.typeof, ("int32_t[]", "int64_t[]", "uint8_t[]"))
_UNKNOWN_PENALTY = 10  # SentencePiece's
_pointer, _split = ffi.from_buffer, lib.bm_split_word_pieces


def _empty_table(spellings: bytes, count: int) -> tuple[dict[str, Any], int]:
    """The `spellings` and `slots` of a `bm_word_pieces`, and its `slot_bits`."""
    bits = (2 * count + 1).bit_length()  # at least half of the slots stay empty
    return {"spellings": ffi.new("char[]", spellings + bytes(8)), "slots": ffi.new("bm_piece_slot[]", 2**bits)}, bits


class WordPieces:
    """`bm_word_pieces` explains the arguments. Any number of threads may split texts, and fill in `characters`."""

    def __init__(self, vocabulary: Mapping[str, int], added: list[str], unknown: int, most_characters: int) -> None:
        usable = {text.encode(): number for text, number in vocabulary.items() if text and "\0" not in text}
        self.characters = np.zeros(lib.BM_LISTED_CHARACTERS, np.uint32)
        table, bits = _empty_table(b"\0".join(usable), len(usable))
        self._parts = table | {
            "characters": ffi.from_buffer("uint32_t[]", self.characters),
            "added": ffi.new("char[]", "".join(f"{token}\0" for token in added).encode()),
        }
        self.nbytes = sum(map(ffi.sizeof, self._parts.values()))
        sizes = {"slot_bits": bits, "longest": max(map(len, usable), default=0), "most_characters": most_characters}
        self._native = ffi.new("bm_word_pieces *", self._parts | sizes | {"unknown": unknown})
        lib.bm_index_word_pieces(self._native, list(usable.values()), len(usable))

    def split(self, texts: bytes, count: int, most_tokens: int, drops_unknown: bool = False) -> Split:
        """`texts` are valid UTF-8, with a zero between each two. If there are more zeros, all are marked hard."""
        ids, offsets, marks = np.empty(size := len(texts), _INT32), np.empty(count + 1, _INT64), bytearray(count)
        total = _split(
            self._native,
            texts,
            size,
            count,
            most_tokens,
            drops_unknown,
            _pointer(_IDS, ids),
            _pointer(_OFFSETS, offsets),
            _pointer(_MARKS, marks),
        )
        if total < 0:
            return ids[:0], np.zeros_like(offsets), bytearray([HARD_TEXT]) * count
        return ids[:total], offsets, marks


class UnigramPieces:
    """`spellings` has a zero between each two, and `scores` a float64 for each. Any number of threads may use this."""

    def __init__(self, spellings: bytes, scores: Array, unknown: int, byte_fallback: bool) -> None:
        table, bits = _empty_table(spellings, len(scores))
        self._parts = table | {"scores": _pointer("double[]", scores)}
        self._starts = np.flatnonzero(np.frombuffer(b"\0%b\0" % spellings, np.uint8) == 0)
        self.nbytes = sum(map(ffi.sizeof, self._parts.values())) + self._starts.nbytes
        pieces = table | {"slot_bits": bits, "longest": np.diff(self._starts).max() - 1, "unknown": unknown}
        fields = pieces, self._parts["scores"], scores.min() - _UNKNOWN_PENALTY, byte_fallback
        self._native = ffi.new("bm_unigram *", fields)
        lib.bm_index_word_pieces(ffi.addressof(self._native, "pieces"), ffi.NULL, len(scores))

    def spelling(self, number: int) -> str | None:
        if number >= len(self._starts) - 1:
            return None
        return str(ffi.string(self._parts["spellings"] + int(self._starts[number])).decode())

    def join(self, spelled: "array[int]") -> tuple[Array, Array, Array]:
        """`bm_join_unigram`'s ids, firsts and lasts."""
        ids, firsts, lasts = np.empty(size := len(spelled), _INT32), np.empty(size, _INT64), np.empty(size, _INT64)
        outputs = _pointer(_IDS, ids), _pointer(_OFFSETS, firsts), _pointer(_OFFSETS, lasts)
        if (total := lib.bm_join_unigram(self._native, _pointer(_IDS, spelled), size, *outputs)) < 0:
            raise MemoryError
        return ids[:total], firsts[:total], lasts[:total]
