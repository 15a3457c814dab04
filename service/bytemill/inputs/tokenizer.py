"""A model's tokenizer.json, run by the `tokenizers` library. The file may come from an upload, so it is not trusted."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import orjson

from bytemill.binding.allowance import reserve
from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.tensors import Array

# The library frees a Unigram vocabulary by recursion, one level for each byte of a token.
_MAX_TOKEN_BYTES = 1024
# How many times longer a normalizer's replacements may make a text.
_MAX_GROWTH = 64

# The library does not report its memory, so these were fitted to the resident size of published tokenizers.
_BASE_BYTES = 4 * 2**20  # its code, and its cache of recent words
_BYTES_PER_JSON_BYTE = 8
_BYTES_PER_UNIGRAM_BYTE = 90  # Unigram keeps a trie, with a hash table in every node

T = TypeVar("T")


class Template(NamedTuple):
    """Where the special tokens go: `specials[i]` comes before text `i`, and the last entry after the last text."""

    specials: list[list[int]]
    special_types: list[list[int]]
    text_types: list[int]


class Piece(NamedTuple):
    """One token of a text. `start` and `stop` count UTF-8 bytes, and are None for a token that the tokenizer added."""

    id: int
    text: str
    special: bool
    start: int | None
    stop: int | None


class Tokenizer:
    """Splits texts into token ids, on the calling thread. Any number of threads may use it at once."""

    def __init__(self, document: bytes) -> None:
        import tokenizers  # only now, so that a server without text models does not carry it

        # This variable is the library's only switch. Without it, a batch starts a thread on every core of the machine.
        if os.environ.get("TOKENIZERS_PARALLELISM") != "false":
            os.environ["TOKENIZERS_PARALLELISM"] = "false"
        self.resident_bytes, unknown = _guarded(UnsupportedModel, _BROKEN, _examined, document)
        reserve(self.resident_bytes)
        self._library = _guarded(UnsupportedModel, _BROKEN, tokenizers.Tokenizer.from_buffer, document)
        self.unknown_id = self._library.token_to_id(unknown) if isinstance(unknown, str) else unknown
        self.marks_subwords = bool(getattr(self._library.model, "continuing_subword_prefix", None))
        self._special_ids = {at for at, token in self._library.get_added_tokens_decoder().items() if token.special}
        self._library.no_padding()
        self._library.no_truncation()
        self.single = _guarded(UnsupportedModel, _BROKEN, self._template, ["a"])
        self.pair = _guarded(UnsupportedModel, _BROKEN, self._template, ["a", "0 é 猫 🐈 \U0010fffd"])
        self._library.decoder = _guarded(UnsupportedModel, _BROKEN, self._decoder)

    def ids(self, texts: list[str]) -> list[list[int]]:
        """The tokens of each text, with no special ones added. The library releases the GIL meanwhile."""
        try:
            return [encoding.ids for encoding in self._library.encode_batch_fast(texts, add_special_tokens=False)]
        except BaseException as error:
            raise _translated(error, InvalidArgument, _FAILED) from None

    def pieces(self, text: str, add_special_tokens: bool) -> list[Piece]:
        """The tokens of a text, each with the part of the text that it stands for."""
        (encoding,) = _guarded(InvalidArgument, _FAILED, self._library.encode_batch, [text], False, add_special_tokens)
        byte_offsets = [0]
        for character in text:
            byte_offsets.append(byte_offsets[-1] + len(character.encode()))
        columns = encoding.ids, encoding.tokens, encoding.special_tokens_mask, encoding.offsets
        return [
            Piece(number, token, True, None, None)
            if added
            else Piece(number, text[start:stop], False, byte_offsets[start], byte_offsets[stop])
            for number, token, added, (start, stop) in zip(*columns, strict=True)
        ]

    def spans(self, text: str, first_character: int) -> Array:
        """For each token but the special ones: its id, its first character, and the one after its last."""
        (encoding,) = _guarded(InvalidArgument, _FAILED, self._library.encode_batch, [text], False, False)
        bounds = np.array(encoding.offsets, np.int32).reshape(-1, 2) + first_character
        return np.column_stack([np.array(encoding.ids, np.int32), bounds])

    def token(self, number: int) -> str:
        """A token as the vocabulary spells it."""
        return str(self._library.id_to_token(number))

    def is_special(self, number: int) -> bool:
        return number in self._special_ids

    def joined(self, tokens: list[str]) -> str:
        """The text that tokens spell."""
        return str(self._library.decoder.decode(tokens))

    def decode(self, ids: Sequence[int], skip_special_tokens: bool) -> str:
        for number in ids:  # the library would pass over an unknown one
            if not 0 <= number < 2**32 or self._library.id_to_token(number) is None:
                raise InvalidArgument(f"the model's tokenizer has no token {number}")
        return str(_guarded(InvalidArgument, _FAILED, self._library.decode_batch, [ids], skip_special_tokens)[0])

    def _decoder(self) -> Any:
        """A converted file holds no decoder. How the tokens spell a space shows which one joins them again."""
        from tokenizers import Regex, decoders

        spelling = "".join(self._library.encode("a a", add_special_tokens=False).tokens)
        if "</w>" in spelling:
            return decoders.Sequence(
                [decoders.ByteLevel(), decoders.Replace(Regex(r"</w>$"), ""), decoders.Replace("</w>", " ")]
            )
        if "Ġ" in spelling:
            return decoders.ByteLevel()
        if "▁" in spelling:
            return decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace()])
        return decoders.WordPiece()

    def _template(self, texts: list[str]) -> Template:
        """Learn from one example what the post-processor adds. The example also tries the tokenizer on rare text."""
        encoding = self._library.encode(texts[0], texts[1] if texts[1:] else None)
        template = Template([[]], [[]], [])
        found: list[list[int]] = []
        for number, type_id, added in zip(encoding.ids, encoding.type_ids, encoding.special_tokens_mask, strict=True):
            if added:
                template.specials[-1].append(number)
                template.special_types[-1].append(type_id)
                continue
            if not found or len(found[-1]) == len(self.ids(texts)[len(found) - 1]):
                found.append([])
                template.text_types.append(type_id)
                template.specials.append([])
                template.special_types.append([])
            found[-1].append(number)
        if found != self.ids(texts):
            raise ValueError("it must keep each text once, whole and in order")
        return template


_BROKEN = "the model's tokenizer cannot be used"
_FAILED = "the model's tokenizer failed on this text"


def _guarded(kind: type[Exception], problem: str, function: Callable[..., T], *arguments: object) -> T:
    try:
        return function(*arguments)
    except BaseException as error:
        raise _translated(error, kind, problem) from None


def _translated(error: BaseException, kind: type[Exception], problem: str) -> BaseException:
    """The library raises plain Exceptions, and a Rust panic is a BaseException whose class cannot be imported."""
    is_failure = isinstance(error, Exception) or type(error).__name__ == "PanicException"
    if not is_failure or isinstance(error, MemoryError):
        return error
    return kind(f"{problem}: {' '.join(str(error).split())[:300]}")


def _examined(document: bytes) -> tuple[int, int | str | None]:
    """Refuse what would crash the library or make its answers vary.

    Gives an estimate of the memory that it will take, and the id or the spelling of the token for unknown text.
    """
    content = orjson.loads(document)
    model = content.get("model") if isinstance(content, dict) else None
    if not isinstance(model, dict):
        raise ValueError("it has no model")
    if model.get("dropout"):
        raise ValueError("its dropout would make the tokens random")
    if math.prod(_growths(content.get("normalizer"))) > _MAX_GROWTH:
        raise ValueError(f"its normalizer could make a text more than {_MAX_GROWTH} times longer")
    size = _BASE_BYTES + _BYTES_PER_JSON_BYTE * len(document)
    if isinstance(vocabulary := model.get("vocab"), list):
        lengths = [len(token.encode()) for token, _ in vocabulary]
        if max(lengths, default=0) > _MAX_TOKEN_BYTES:
            raise ValueError(f"it has a token of more than {_MAX_TOKEN_BYTES} bytes")
        size += _BYTES_PER_UNIGRAM_BYTE * sum(lengths)
    return size, model.get("unk_id", model.get("unk_token"))


def _growths(normalizer: Any) -> Iterator[int]:
    """For each step of a normalizer that writes text of its own, the most by which it multiplies a text's length."""
    if isinstance(normalizer, dict):
        for step in normalizer.get("normalizers", ()):
            yield from _growths(step)
        if "content" in normalizer or normalizer.get("type") == "ByteLevel":
            yield 1 + len(normalizer.get("content", "."))
