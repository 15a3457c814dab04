"""Takes a Unigram vocabulary out of the `tokenizers` library, whose trie of 250,000 tokens takes seconds and 290 MiB.

The library still finds the added tokens, normalizes and splits into words. But its model is a stand-in, which only
spells each word out, a token for each byte. Native code then joins those bytes into the vocabulary's pieces.
"""

from array import array
from itertools import count, pairwise
from typing import Any

import numpy as np
import orjson

from bytemill.binding.word_pieces import FIRST_BYTE, UnigramPieces
from bytemill.tensors import Array

Document = dict[str, Any]

_WORD_END = "</w>"
# How the library's ByteLevel writes each byte: as itself if that is visible, and else as a letter from U+0100 on.
_hidden = count(256)
_BYTES = [chr(byte if chr(byte).isprintable() and byte != 32 else next(_hidden)) for byte in range(256)]
_STAND_INS = dict(zip([*_BYTES, *(byte + _WORD_END for byte in _BYTES)], count(FIRST_BYTE)))
_SPELLER = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
_BLIND_PROCESSORS = (None, "TemplateProcessing", "BertProcessing")  # these never look at how a token is spelled


def take_vocabulary(document: Document) -> bytes:
    """Gives the scores and the spellings, and leaves their count in the document. Or else nothing, and leaves all."""
    model = document["model"]
    if (
        not isinstance(vocabulary := model.get("vocab"), list)
        or model.get("type", "Unigram") != "Unigram"
        or model.get("unk_id") not in range(len(vocabulary))
        or (document.get("post_processor") or {}).get("type") not in _BLIND_PROCESSORS
    ):
        return b""
    spellings, added = [text for text, _ in vocabulary], document.get("added_tokens", ())
    joined = "\0".join(spellings).encode()
    if joined.count(0) >= len(spellings) or any(x["content"] in _STAND_INS or not x["content"] for x in added):
        return b""
    # As in the library, an added token that the vocabulary lacks gets the next free id, whichever the file states.
    wanted, free = {token["content"] for token in added}, count(len(spellings))
    ids = {text: number for number, text in enumerate(spellings) if text in wanted}
    for token in added:
        token["id"] = ids[text] if (text := token["content"]) in ids else ids.setdefault(text, next(free))
    model["vocab"] = len(spellings)
    return _as_the_library_reads([score for _, score in vocabulary]).tobytes() + joined


def _as_the_library_reads(scores: list[float]) -> Array:
    """Its JSON reader can be off in the last bit, and that bit decides between two ways to split "aaa"."""
    from tokenizers import Tokenizer

    nameless = {"model": {"type": "Unigram", "vocab": [("", score) for score in scores]}}
    written = orjson.loads(Tokenizer.from_buffer(orjson.dumps(nameless)).to_str())
    return np.array([score for _, score in written["model"]["vocab"]], np.float64)


def stand_in(document: Document) -> bytes:
    """The tokenizer.json that spells words out, for a document whose vocabulary was taken."""
    vocabulary = _STAND_INS | {token["content"]: token["id"] for token in document.get("added_tokens", ())}
    splitters = [*filter(None, [document.get("pre_tokenizer")]), _SPELLER]
    model = {"type": "BPE", "vocab": vocabulary, "merges": [], "end_of_word_suffix": _WORD_END}
    return orjson.dumps(document | {"model": model, "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters}})


class Unigram(UnigramPieces):
    """Turns the stand-in's encodings into those that the whole tokenizer would give."""

    def __init__(self, model: Document, vocabulary: bytes) -> None:
        scores = np.frombuffer(vocabulary, np.float64, model["vocab"]).copy()
        super().__init__(vocabulary[scores.nbytes :], scores, model["unk_id"], bool(model.get("byte_fallback")))

    def ids(self, encodings: list[Any]) -> list[list[int]]:
        spelled, stops = array("i"), []
        for encoding in encodings:
            spelled.fromlist(encoding.ids)
            stops.append(len(spelled))
        ids, firsts, _ = self.join(spelled)
        listed = ids.tolist()
        return [listed[start:stop] for start, stop in pairwise([0, *firsts.searchsorted(stops).tolist()])]
