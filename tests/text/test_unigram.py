"""The native Unigram vocabulary against the `tokenizers` library, which is given the whole tokenizer.json."""

import json
import random
from itertools import product

import numpy as np
import pytest
import tokenizers

from bytemill.inputs.tokenizer import Tokenizer, packed
from tests.text.test_word_pieces import made_up_texts
from tests.text.texts import TEXTS

SPACES = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
FLAGS = {"id": 0, "single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
BYTES = [f"<0x{byte:02X}>" for byte in range(250) if byte != 0xE2]  # a character with that one stays unknown


def document(pieces=(), added=(), byte_fallback=False, **steps):
    """Scores are float32, as in published files, so that a word's pieces in another order all but tie."""
    words = ["".join(letters) for size in (1, 2, 3) for letters in product("▁abc", repeat=size)]
    words = ["<unk>", "<s>", *words, "", "é", "猫🐈", "[UNK]", "abcdefghXXijklmnop", "the", "ab", *BYTES, *pieces]
    scores = np.random.default_rng(0).uniform(-15, -3, len(words)).astype(np.float32).tolist()
    model = {
        "type": "Unigram",
        "unk_id": 0,
        "vocab": [*zip(words, scores, strict=True)],
        "byte_fallback": byte_fallback,
    }
    extra = [{"content": "New York", "normalized": True, "special": False}, {"content": "[ unk ]", "lstrip": True}]
    tokens = [FLAGS | token for token in ({"content": "<s>"}, *extra, *({"content": text} for text in added))]
    ends = {"type": "BertProcessing", "sep": ["<s>", 1], "cls": ["<s>", 1]}
    usual = {"normalizer": {"type": "NFKC"}, "pre_tokenizer": SPACES, "post_processor": ends}
    return usual | {"model": model, "added_tokens": tokens} | steps


def compare(content, texts):
    """Gives whether the vocabulary was taken from the library."""
    whole = json.dumps(content | {"truncation": None, "padding": None}).encode()
    library, own = tokenizers.Tokenizer.from_buffer(whole), Tokenizer(quick := packed(whole))
    encodings = library.encode_batch(texts, add_special_tokens=False)
    for text, encoding, ids in zip(texts, encodings, own.ids(texts), strict=True):
        assert ids == encoding.ids, text
        assert own.spans(text, 0).tolist() == [[x, *span] for x, span in zip(ids, encoding.offsets, strict=True)], text
    for text in texts[:50]:
        assert [piece.id for piece in own.pieces(text, True)] == library.encode(text).ids
    numbers = range(library.get_vocab_size() + 1)
    assert list(map(own.token, numbers)) == [str(library.id_to_token(number)) for number in numbers]
    return quick != whole


def texts():
    draw = random.Random(0)
    ties = ["".join(draw.choice("abc ") * draw.randrange(9) for _ in range(4)) for _ in range(300)]
    return [*TEXTS, *made_up_texts(300), *ties, "a\0b\0", "\0", "a<unk>한<unk> <s>b", "<0x41>", "a" * 40_000]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"byte_fallback": True},
        {"pre_tokenizer": None, "normalizer": None, "post_processor": None},
        {"pre_tokenizer": SPACES | {"prepend_scheme": "first", "split": False}},
        {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, SPACES]}},
    ],
)
def test_tokens_and_their_places_are_the_librarys(changes):
    assert compare(document(**changes), texts())


@pytest.mark.parametrize(
    "changes",
    [
        {"pieces": ["a\0"]},
        {"added": ["b"]},
        {"post_processor": {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True}},
    ],
)
def test_other_vocabularies_are_left_to_the_library(changes):
    assert not compare(document(**changes), texts()[-20:-1])
