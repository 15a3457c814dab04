"""Large bodies of text, against Python's own JSON parser."""

import json
import random
import tracemalloc

import pytest

from bytemill.errors import InvalidArgument
from bytemill.wire.json_objects import parse_texts

PADDING = "p" * 2**20


@pytest.mark.parametrize("escaped", [True, False])
def test_long_strings_are_what_they_would_be_in_a_small_body(escaped):
    draw = random.Random(0)
    units = ["a", "é", "猫" * 99, "🐈", "\\", '"', "\n", "\0", "\\ud83d", "0" * 64]
    texts = ["".join(draw.choices(units, k=count)) for count in (*range(40), 9000, 40_000)]
    document = {"inputs": [texts, [{"text": text} for text in texts]], "k" * 70: "0" * 64, "": ["0" * 62, PADDING]}
    parsed = parse_texts(json.dumps(document, ensure_ascii=escaped).encode())
    assert json.loads(json.dumps(parsed, default=bytes.decode)) == document
    assert parsed["k" * 70] == "0" * 64


@pytest.mark.parametrize("count", [1, 200])
@pytest.mark.parametrize("escaped", [True, False])
def test_an_emoji_does_not_multiply_the_memory(count, escaped):
    body = json.dumps({"inputs": ["a" * (2**23 // count) + "🐈"] * count}, ensure_ascii=escaped).encode()
    tracemalloc.start()
    try:
        parse_texts(body)
        assert tracemalloc.get_traced_memory()[1] < 1.4 * len(body)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("ending", [b'\xff"]}', b'\\ud83d"]}', b'\\x"]}', b'\n"]}', b"", b"\\", b'"]'])
def test_damage_is_refused(ending):
    with pytest.raises(InvalidArgument, match="not valid"):
        parse_texts(b'{"inputs": ["' + PADDING.encode() + ending)
