"""Remembered words give the tokens that the `tokenizers` library gives the whole text."""

import json
import random
from array import array

import pytest
from tokenizers import Tokenizer

from bytemill.inputs import known_words
from tests.text.texts import TEXTS
from tests.text.tiny import TINY

PARTS = [*"ab      .\n\t▁\u00a0\u00a8\u0301\u200b\x01猫", "the", "old hill", "<mask>", "<s>", "x" * 30]
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
JOINING = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
STRIP = {"type": "Strip", "strip_left": False, "strip_right": True}
CLEAN = {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True, "lowercase": True}


def compare(document, texts):
    """Gives how many of the texts the library was not asked about, once their words were known."""
    tokenizer, asked = Tokenizer.from_str(json.dumps(document | {"truncation": None, "padding": None})), []

    def library(some):
        asked.extend(some)
        return [encoding.ids for encoding in tokenizer.encode_batch_fast(some, add_special_tokens=False)]

    words, wanted, spared = known_words.KnownWords(document, library), library(texts), 0
    for text, ids in zip(texts, wanted, strict=True):
        for _ in range(2):
            asked.clear()
            assert array("i", words.packed_ids(text)).tolist() == ids, text
        spared += not asked
    return spared


def made_up_texts(count):
    draw = random.Random(0)
    return ["".join(draw.choices(PARTS, k=draw.randrange(9))) for _ in range(count)]


@pytest.mark.parametrize("normalizers", [[], [{"type": "NFKC"}, JOINING], [CLEAN, STRIP, JOINING], [CLEAN]])
@pytest.mark.parametrize(
    "splitters", [[METASPACE], [METASPACE | {"prepend_scheme": "first"}], [{"type": "WhitespaceSplit"}, METASPACE]]
)
def test_the_tokens_are_the_librarys(normalizers, splitters, monkeypatch):
    monkeypatch.setattr(known_words, "_MOST_WORDS", 500)
    document = json.loads((TINY / "xlm-roberta-reranker/tokenizer.json").read_text())
    document["added_tokens"][-1]["lstrip"] = True
    document["normalizer"] = {"type": "Sequence", "normalizers": normalizers}
    document["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": splitters}
    assert compare(document, [*TEXTS, *made_up_texts(1000)]) > 100


@pytest.mark.parametrize(
    "change",
    [
        {"pre_tokenizer": METASPACE | {"split": False}},
        {"pre_tokenizer": METASPACE | {"prepend_scheme": "never"}},
        {"normalizer": {"type": "Replace", "pattern": {"String": "old hill"}, "content": "b"}},
    ],
)
def test_nothing_is_remembered_where_words_may_affect_each_other(change):
    document = json.loads((TINY / "xlm-roberta-reranker/tokenizer.json").read_text())
    assert compare(document | change, made_up_texts(100)) == 0
