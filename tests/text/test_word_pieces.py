"""The native WordPiece tokenizer against the `tokenizers` library."""

import json
import random
from itertools import pairwise

import pytest
from tokenizers import Tokenizer

from bytemill.binding.word_pieces import CUT_TEXT, HARD_TEXT
from bytemill.inputs import tokenizer
from bytemill.inputs.word_pieces import pieces_for
from tests.text.texts import TEXTS
from tests.text.tiny import TINY

LONG = ["abcdefgh", "abcdefghi", "##abcdefgh", "abcdefghXXijklmnop", "abcdefghYYijklmnop", "é", "##ß", "猫", "##🐈"]
PARTS = [*LONG, *"abc  .[]#\t\n\x01\x7fÉİΣ\u00a0\u0301\u200b\ufffd한", "[UNK]", "[ unk ]", "New York", "é" * 15, "the "]


def document(**normalizer):
    content = json.loads((TINY / "bert-embedder/tokenizer.json").read_text())
    vocabulary = content["model"]["vocab"]
    for word in (*LONG, *map(str.lower, LONG), "[", "]"):
        vocabulary.setdefault(word, len(vocabulary))
    added = {"id": len(vocabulary), "content": "New York", "normalized": True, "special": False}
    content["added_tokens"].append(content["added_tokens"][0] | added)
    content["normalizer"] |= normalizer
    content["model"]["max_input_chars_per_word"] = 20
    return content | {"truncation": None, "padding": None}


def made_up_texts(count):
    draw = random.Random(0)

    def part():
        point = draw.choice(
            [draw.randrange(1, 0x500), draw.randrange(0x2000, 0xD800), draw.randrange(0xE000, 0x110000)]
        )
        return draw.choice(PARTS) if draw.random() < 0.93 else chr(point)

    return ["".join(part() for _ in range(draw.randrange(12))) for _ in range(count)]


def compare(content, texts, most, drops_unknown):
    """Gives how many of the texts the native code took."""
    library, pieces = Tokenizer.from_str(json.dumps(content)), pieces_for(content)
    while pieces.learn(texts):
        pass
    ids, offsets, marks = pieces.split("\0".join(texts).encode(), len(texts), most, drops_unknown)
    dropped = library.token_to_id("[UNK]") if drops_unknown else None
    encodings = library.encode_batch_fast(texts, add_special_tokens=False)
    for text, encoding, (start, stop), mark in zip(texts, encodings, pairwise(offsets), marks, strict=True):
        if mark != HARD_TEXT:
            assert ids[start:stop].tolist() == [number for number in encoding.ids[:most] if number != dropped], text
            assert (mark == CUT_TEXT) == (len(encoding.ids) > most), text
    return len(texts) - marks.count(HARD_TEXT)


@pytest.mark.parametrize(("most", "drops_unknown"), [(1000, False), (5, False), (5, True)])
@pytest.mark.parametrize(
    "normalizer",
    [{}, {"lowercase": False}, {"strip_accents": False, "handle_chinese_chars": False, "clean_text": False}],
)
def test_each_text_gets_the_librarys_tokens_or_is_left_to_it(normalizer, most, drops_unknown):
    texts = [text for text in TEXTS if "\0" not in text] + made_up_texts(1500)
    assert compare(document(**normalizer), texts, most, drops_unknown) > len(texts) // 3


def test_easy_and_hard_texts_together_get_the_librarys_tokens():
    library, texts = Tokenizer.from_str(json.dumps(document())), [*made_up_texts(300), "\U00020001 a"]
    ours = tokenizer.Tokenizer(json.dumps(document()).encode())
    assert ours.word_pieces
    for some in (texts, texts, ["a\0b", "the"], [""], []):  # the second time, their characters are known
        assert ours.ids(some) == [one.ids for one in library.encode_batch_fast(some, add_special_tokens=False)]


def test_a_character_is_hard_only_until_it_is_learned_and_a_zero_always():
    pieces, text = pieces_for(document()), "the café\u2019s 猫"
    assert pieces.split(text.encode(), 1, 100)[2][0] == HARD_TEXT
    pieces.learn([text])
    assert pieces.split(text.encode(), 1, 100)[2][0] != HARD_TEXT
    assert list(pieces.split(b"a\0b\0c", 2, 100)[2]) == [HARD_TEXT] * 2


@pytest.mark.parametrize("change", [{"normalizer": {"type": "NFKC"}}, {"pre_tokenizer": {"type": "Whitespace"}}])
def test_other_tokenizers_are_left_to_the_library(change):
    assert pieces_for(document() | change) is None
