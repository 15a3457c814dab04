"""Sets the native WordPiece tokenizer up to give the tokens that the `tokenizers` library would, 25 times as fast.

BERT's normalizer and its splitting into words treat each character by itself. So the library is asked about a character
when it is first met, and no rule of Unicode is written a second time.
"""

import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any

from bytemill.binding.allowance import reserve
from bytemill.binding.word_pieces import DROPPED, HARD, HARD_TEXT, LONE, UNSEEN, WordPieces

_MOST_ADDED_TOKENS = 32  # each text is searched for each
_MOST_LEARNED = 512  # characters at a time, since each takes as long as tokenizing a sentence


class BertPieces(WordPieces):
    """Raises ValueError or KeyError for a tokenizer of any other kind."""

    def __init__(self, document: dict[str, Any]) -> None:
        from tokenizers import normalizers, pre_tokenizers

        normalizer, splitter, model = (document.get(key) or {} for key in ("normalizer", "pre_tokenizer", "model"))
        form = (
            normalizer.get("type"),
            splitter.get("type"),
            model.get("type", "WordPiece"),
            model.get("continuing_subword_prefix"),
        )
        if form != ("BertNormalizer", "BertPreTokenizer", "WordPiece", "##"):
            raise ValueError
        settings: Any = map(normalizer.get, ("clean_text", "handle_chinese_chars", "strip_accents", "lowercase"))
        self._normalizer = normalizers.BertNormalizer(*settings)
        self._splitter = pre_tokenizers.BertPreTokenizer()
        added = [token["content"] for token in document.get("added_tokens", ())]
        if len(added) > _MOST_ADDED_TOKENS or not all(added := list(map(self._as_words, added))):
            raise ValueError
        vocabulary, most = model["vocab"], model["max_input_chars_per_word"]
        super().__init__(vocabulary, added, vocabulary[model["unk_token"]], most)
        reserve(self.nbytes)
        self.learn([bytes(range(128)).decode()])

    def learn(self, texts: Iterable[str]) -> bool:
        """Fill in the entries of these texts' characters. Gives whether any was new."""
        points = map(ord, set().union(*texts))
        unseen = (point for point in points if point < len(self.characters) and self.characters[point] == UNSEEN)
        for point in (new := list(islice(unseen, _MOST_LEARNED))):
            self.characters[point] = self._entry(chr(point))
        return bool(new)

    def ids(self, texts: list[str], by_library: Callable[[list[str]], list[list[int]]]) -> list[list[int]]:
        """The tokens of each text. The hard ones go to the library."""
        joined = "\0".join(texts).encode()
        ids, offsets, marks = self.split(joined, len(texts), len(joined))
        rows = [ids[start:stop].tolist() for start, stop in pairwise(offsets.tolist())]
        if hard := {index: texts[index] for index, mark in enumerate(marks) if mark == HARD_TEXT}:
            self.learn(hard.values())
            for index, row in zip(hard, by_library([*hard.values()]), strict=True):
                rows[index] = row
        return rows

    def _entry(self, character: str) -> int:
        """Marks that stay may be reordered, and Python may not know which of the newest characters are marks."""
        normalized = self._normalizer.normalize_str(character)
        if any(unicodedata.combining(one) or unicodedata.category(one) == "Cn" for one in normalized):
            return int(HARD)
        match [word for word, _ in self._splitter.pre_tokenize_str(f"a{normalized}a")]:
            case ["aa"]:
                return int(DROPPED)
            case ["a", "a"]:
                return ord(" ")
            case ["a", alone, "a"] if len(alone) == 1:
                return int(LONE) | ord(alone)
            case [word] if len(word) == 3 and character != "\0":
                return ord(word[1])
        return int(HARD)

    def _as_words(self, token: str) -> str:
        """An added token as the native code would see it in a text, or nothing if that cannot be told."""
        if HARD in (entries := list(map(self._entry, token))):
            return ""
        return "".join(f" {chr(x ^ LONE)} " if x & LONE else chr(x) for x in entries if x != DROPPED).strip(" ")


def pieces_for(document: dict[str, Any]) -> BertPieces | None:
    """None unless this tokenizer.json, which the library has accepted, is one of BERT's kind."""
    with suppress(KeyError, ValueError, OverflowError):
        return BertPieces(document)
    return None
