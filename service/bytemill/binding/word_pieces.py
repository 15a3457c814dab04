"""The native WordPiece tokenizer."""

from collections.abc import Mapping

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

Split = tuple[Array, Array, bytearray]
"""The ids of some texts end to end, the offsets that part them, and whether each text is whole, cut or hard."""

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)
_IDS, _OFFSETS, _MARKS = map(ffi.typeof, ("int32_t[]", "int64_t[]", "uint8_t[]"))
_pointer, _split = ffi.from_buffer, lib.bm_split_word_pieces


class WordPieces:
    """`bm_word_pieces` explains the arguments. Any number of threads may split texts, and fill in `characters`."""

    def __init__(
        self, vocabulary: Mapping[str, int], added: list[str], unknown: int, drops_unknown: bool, most_characters: int
    ) -> None:
        usable = {text.encode(): number for text, number in vocabulary.items() if text and "\0" not in text}
        bits = (2 * len(usable) + 1).bit_length()  # at least half of the slots stay empty
        self.characters = np.zeros(0x110000, np.uint32)
        self._parts = {
            "characters": ffi.from_buffer("uint32_t[]", self.characters),
            "spellings": ffi.new("char[]", b"\0".join(usable) + bytes(8)),
            "added": ffi.new("char[]", "".join(f"{token}\0" for token in added).encode()),
            "slots": ffi.new("bm_piece_slot[]", 2**bits),
        }
        self.nbytes = sum(map(ffi.sizeof, self._parts.values()))
        sizes = {"slot_bits": bits, "longest": max(map(len, usable), default=0), "most_characters": most_characters}
        self._native = ffi.new(
            "bm_word_pieces *", self._parts | sizes | {"unknown": unknown, "drops_unknown": drops_unknown}
        )
        lib.bm_index_word_pieces(self._native, list(usable.values()), len(usable))

    def split(self, texts: bytes, count: int, most_tokens: int) -> Split:
        """`texts` are valid UTF-8, with a zero between each two. If there are more zeros, all are marked hard."""
        ids, offsets, marks = np.empty(size := len(texts), _INT32), np.empty(count + 1, _INT64), bytearray(count)
        total = _split(
            self._native,
            texts,
            size,
            count,
            most_tokens,
            _pointer(_IDS, ids),
            _pointer(_OFFSETS, offsets),
            _pointer(_MARKS, marks),
        )
        if total < 0:
            return ids[:0], np.zeros_like(offsets), bytearray([HARD_TEXT]) * count
        return ids[:total], offsets, marks
