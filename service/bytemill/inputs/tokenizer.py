"""A model's tokenizer.json, run by the `tokenizers` library. The file may come from an upload, so it is not trusted."""

import math
import os
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import orjson

from bytemill.binding.allowance import reserve
from bytemill.binding.word_pieces import FIRST_BYTE
from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.inputs.unigram import Document, Unigram, stand_in, take_vocabulary
from bytemill.inputs.word_pieces import pieces_for
from bytemill.tensors import Array

# The library frees a Unigram vocabulary by recursion, one level for each byte of a token.
_MAX_TOKEN_BYTES = 1024
# How many times longer a normalizer's replacements may make a text.
_MAX_GROWTH = 64
# The library's results are large, and most of all where each byte is a token. So it gets this much text at a time.
_SPELLED_CHARACTERS = 2**15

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


class _Encoding(NamedTuple):
    """What is used of the library's class of this name."""

    ids: list[int]
    type_ids: list[int]
    special_tokens_mask: list[int]
    offsets: list[tuple[int, int]]


def packed(document: bytes) -> bytes:
    """A tokenizer.json in the form that loads soonest. A Unigram vocabulary follows the JSON, after a zero."""

    def pack() -> bytes:
        vocabulary = take_vocabulary(content := _checked(document))
        return b"\0".join((orjson.dumps(content), vocabulary)) if vocabulary else document

    return _guarded(UnsupportedModel, _BROKEN, pack)


def json_in(document: bytes) -> bytes:
    """The JSON of a tokenizer that may be `packed`."""
    return document.partition(b"\0")[0]


class Tokenizer:
    """Splits texts into token ids, on the calling thread. Any number of threads may use it at once.

    The `document` is a tokenizer.json, which may be `packed`.
    """

    def __init__(self, document: bytes) -> None:
        import tokenizers  # only now, so that a server without text models does not carry it

        # This variable is the library's only switch. Without it, a batch starts a thread on every core of the machine.
        if os.environ.get("TOKENIZERS_PARALLELISM") != "false":
            os.environ["TOKENIZERS_PARALLELISM"] = "false"
        self._unigram, document, self.resident_bytes, content = _guarded(UnsupportedModel, _BROKEN, _opened, document)
        reserve(self.resident_bytes)
        self._library = _guarded(UnsupportedModel, _BROKEN, tokenizers.Tokenizer.from_buffer, document)
        self.word_pieces = pieces_for(content)
        self.resident_bytes += self.word_pieces.nbytes if self.word_pieces else 0
        unknown = content["model"].get("unk_id", content["model"].get("unk_token"))
        self.unknown_id = self._library.token_to_id(unknown) if isinstance(unknown, str) else unknown
        self.marks_subwords = bool(getattr(self._library.model, "continuing_subword_prefix", None))
        self._special_ids = {at for at, token in self._library.get_added_tokens_decoder().items() if token.special}
        self._library.no_padding()
        self._library.no_truncation()
        self.single = _guarded(UnsupportedModel, _BROKEN, self._template, ["a"])
        self.pair = _guarded(UnsupportedModel, _BROKEN, self._template, ["a", "0 é 猫 🐈 \U0010fffd"])
        self._library.decoder = _guarded(UnsupportedModel, _BROKEN, self._decoder)

    def ids(self, texts: list[str]) -> list[list[int]]:
        """The tokens of each text, with no special ones added. The GIL is released meanwhile."""
        if not self.word_pieces:
            return self.library_ids(texts)
        return _guarded(InvalidArgument, _FAILED, self.word_pieces.ids, texts, self.library_ids)

    def library_ids(self, texts: list[str]) -> list[list[int]]:
        """The same tokens as `ids`, without trying the native WordPiece tokenizer first."""
        if self._unigram and texts[1:] and sum(map(len, texts)) > _SPELLED_CHARACTERS:
            return self.library_ids(texts[: len(texts) // 2]) + self.library_ids(texts[len(texts) // 2 :])
        try:
            encodings = self._library.encode_batch_fast(texts, add_special_tokens=False)
            return self._unigram.ids(encodings) if self._unigram else [encoding.ids for encoding in encodings]
        except BaseException as error:
            raise _translated(error, InvalidArgument, _FAILED) from None

    def pieces(self, text: str, add_special_tokens: bool) -> list[Piece]:
        """The tokens of a text, each with the part of the text that it stands for."""
        encoding = _guarded(InvalidArgument, _FAILED, self._encode, text, add_special_tokens)
        byte_offsets = [0]
        for character in text:
            byte_offsets.append(byte_offsets[-1] + len(character.encode()))
        columns = encoding.ids, encoding.special_tokens_mask, encoding.offsets
        return [
            Piece(number, self.token(number), True, None, None)
            if added
            else Piece(number, text[start:stop], False, byte_offsets[start], byte_offsets[stop])
            for number, added, (start, stop) in zip(*columns, strict=True)
        ]

    def spans(self, text: str, first_character: int) -> Array:
        """For each token but the special ones: its id, its first character, and the one after its last."""
        encoding = _guarded(InvalidArgument, _FAILED, self._encode, text, False)
        bounds = np.array(encoding.offsets, np.int32).reshape(-1, 2) + first_character
        return np.column_stack([np.array(encoding.ids, np.int32), bounds])

    def token(self, number: int) -> str:
        """A token as the vocabulary spells it."""
        return str(self._spelling(number))

    def is_special(self, number: int) -> bool:
        return number in self._special_ids

    def joined(self, tokens: list[str]) -> str:
        """The text that tokens spell."""
        return str(self._library.decoder.decode(tokens))

    def decode(self, ids: Sequence[int], skip_special_tokens: bool) -> str:
        for number in ids:
            if not 0 <= number < FIRST_BYTE or self._spelling(number) is None:
                raise InvalidArgument(f"the model's tokenizer has no token {number}")
        tokens = [self.token(number) for number in ids if not (skip_special_tokens and self.is_special(number))]
        return _guarded(InvalidArgument, _FAILED, self.joined, tokens)

    def _spelling(self, number: int) -> str | None:
        spelling: str | None = self._library.id_to_token(number)
        return self._unigram.spelling(number) if self._unigram and spelling is None else spelling

    def _encode(self, text: str | tuple[str, ...], add_special_tokens: bool) -> _Encoding:
        (found,) = self._library.encode_batch([text], add_special_tokens=add_special_tokens)
        encoding = _Encoding(found.ids, found.type_ids, found.special_tokens_mask, found.offsets)
        if not self._unigram:
            return encoding
        ids, firsts, lasts = (column.tolist() for column in self._unigram.join(array("i", encoding.ids)))
        _, types, mask, offsets = encoding
        spans = [(offsets[first][0], offsets[last][1]) for first, last in zip(firsts, lasts, strict=True)]
        return _Encoding(ids, [types[first] for first in firsts], [mask[first] for first in firsts], spans)

    def _decoder(self) -> Any:
        """A converted file holds no decoder. How the tokens spell a space shows which one joins them again."""
        from tokenizers import Regex, decoders

        spelling = "".join(map(self.token, self.ids(["a a"])[0]))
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
        encoding = self._encode(tuple(texts) if texts[1:] else texts[0], True)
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
    if not is_failure or isinstance(error, MemoryError | kind):
        return error
    return kind(f"{problem}: {' '.join(str(error).split())[:300]}")


def _opened(document: bytes) -> tuple[Unigram | None, bytes, int, Document]:
    """The native vocabulary, the JSON for the library, about how much memory both take, and the parsed file."""
    document, _, vocabulary = document.partition(b"\0")
    model = (content := _checked(document))["model"]
    unigram, size = None, _BASE_BYTES
    if vocabulary := vocabulary or take_vocabulary(content):
        unigram, document = Unigram(model, vocabulary), stand_in(content)
        size += unigram.nbytes
    elif isinstance(model.get("vocab"), list):
        size += _BYTES_PER_UNIGRAM_BYTE * sum(len(token.encode()) for token, _ in model["vocab"])
    return unigram, document, size + _BYTES_PER_JSON_BYTE * len(document), content


def _checked(document: bytes) -> Document:
    """Refuse what would crash the library or make its answers vary."""
    content: Document = orjson.loads(document)
    model = content.get("model") if isinstance(content, dict) else None
    if not isinstance(model, dict):
        raise ValueError("it has no model")
    if model.get("dropout"):
        raise ValueError("its dropout would make the tokens random")
    if math.prod(_growths(content.get("normalizer"))) > _MAX_GROWTH:
        raise ValueError(f"its normalizer could make a text more than {_MAX_GROWTH} times longer")
    vocabulary = model.get("vocab")
    if isinstance(vocabulary, list) and any(len(token.encode()) > _MAX_TOKEN_BYTES for token, _ in vocabulary):
        raise ValueError(f"it has a token of more than {_MAX_TOKEN_BYTES} bytes")
    return content


def _growths(normalizer: Any) -> Iterator[int]:
    """For each step of a normalizer that writes text of its own, the most by which it multiplies a text's length."""
    if isinstance(normalizer, dict):
        for step in normalizer.get("normalizers", ()):
            yield from _growths(step)
        if "content" in normalizer or normalizer.get("type") == "ByteLevel":
            yield 1 + len(normalizer.get("content", "."))
