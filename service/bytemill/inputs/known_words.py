"""Remembers each word's tokens, for a tokenizer that splits a text at its spaces before it looks at the vocabulary."""

from array import array
from collections.abc import Callable
from typing import Any

_MOST_WORDS, _LONGEST_WORD = 2**16, 48
_BYTES_PER_WORD = 250
_PLAIN = [chr(point) for point in range(33, 127)]
_SPLITTERS = ("WhitespaceSplit", "Whitespace", "BertPreTokenizer", "Metaspace")
# What these do to a word does not depend on the words around it.
_NORMALIZERS = ("Precompiled", "BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "StripAccents", "Strip")
_JOINING_SPACES = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}


class KnownWords:
    """`library` gives the ids of texts. Any number of threads may use this at once."""

    def __init__(self, document: dict[str, Any], library: Callable[[list[str]], list[list[int]]]) -> None:
        self._library = library
        self._known: dict[str, bytes] = {}
        added = document.get("added_tokens", ())
        self._added = {token["id"] for token in added}
        self._space_takers = {token["id"] for token in added if token["lstrip"] or token["rstrip"]}
        self._is_usable = _keeps_words_apart(document) and self._are_independent(_PLAIN, library(_PLAIN))
        self.nbytes = _MOST_WORDS * _BYTES_PER_WORD * self._is_usable

    def packed_ids(self, text: str) -> bytes:
        """The library's tokens, as int32."""
        if self._is_usable:
            words = text.split(" ")
            rows = list(map(self._known.get, words))
            if None in rows:
                learned = self._learned(list({word for word, row in zip(words, rows, strict=True) if row is None}))
                rows = list(map(learned.get, words, rows))
            if None not in rows and rows[0] and rows[-1]:  # a space at either end may be a token
                return b"".join(rows)  # type: ignore[arg-type]
        return array("i", self._library([text])[0]).tobytes()

    def forget(self) -> None:
        self._known.clear()

    def _learned(self, words: list[str]) -> dict[str, bytes]:
        """Nothing, unless all are independent. Those of plain characters are, as was tried at the start."""
        if max(map(len, words)) > _LONGEST_WORD:
            return {}
        rows = self._library(words)
        odd = {
            word: row
            for word, row in zip(words, rows, strict=True)
            if not (word and word.isascii() and word.isprintable() and self._added.isdisjoint(row))
        }
        if odd and not self._are_independent(list(odd), list(odd.values())):
            return {}
        learned = {word: array("i", row).tobytes() for word, row in zip(words, rows, strict=True)}
        if len(self._known) + len(learned) > _MOST_WORDS:
            self.forget()
        self._known.update(learned)
        return learned

    def _are_independent(self, words: list[str], rows: list[list[int]]) -> bool:
        """Whether words give the same tokens amid others as alone. One that ends in a newline may not."""
        together, other = self._library([f"a {' a '.join(words)} a", "a"])
        apart = other + [number for row in rows for number in row + other]
        return together == apart and self._space_takers.isdisjoint(together)


def _keeps_words_apart(document: dict[str, Any]) -> bool:
    normalizer, splitter = document.get("normalizer") or {"normalizers": []}, document.get("pre_tokenizer") or {}
    splitters = splitter.get("pretokenizers") or [splitter]
    return (
        all(x.get("type") in _NORMALIZERS or x == _JOINING_SPACES for x in normalizer.get("normalizers", [normalizer]))
        and all(x.get("type") in _SPLITTERS and x.get("split", True) for x in splitters)
        and not any(len(f"a{token['content']}a".split()) > 1 for token in document.get("added_tokens", ()))
    )
