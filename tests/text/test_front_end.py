"""From texts to tokens: against the tokenizers library's own truncation, and on bad input."""

import json
import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
import tokenizers

import bytemill
from bytemill.inputs.description import TextSettings
from bytemill.inputs.text import TextFrontEnd, slices
from bytemill.inputs.tokenizer import Tokenizer
from bytemill.runtime import PackedCache
from tests.text.texts import LONG, PLAIN, TEXTS
from tests.text.tiny import TINY, load_bytes, outputs, tiny_file, tiny_model


def front_end(name="bert-embedder", **settings):
    return TextFrontEnd(TextSettings(**{"max_tokens": 24} | settings), (TINY / name / "tokenizer.json").read_bytes())


def column(packed):
    return np.frombuffer(packed, np.int32).tolist()


@pytest.mark.parametrize("name", ["bert-embedder", "roberta-masked", "xlm-roberta-reranker"])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("limit", [23, 24])
def test_texts_and_pairs_are_cut_as_the_library_cuts_them(name, side, limit):
    pick, prose = random.Random(0), " ".join(TEXTS) * 4

    def text(longest):
        start = pick.randrange(len(prose) // 2)
        return prose[start : start + pick.choice([0, 5, 15, 30, 60, longest])]

    items = [text(9000) for _ in range(70)] + [(text(70), text(200)) for _ in range(150)] + [("a cat", prose[:3000])]
    library = tokenizers.Tokenizer.from_file(str(TINY / name / "tokenizer.json"))
    library.no_padding()
    library.no_truncation()
    whole = library.encode_batch(items)
    library.enable_truncation(limit, direction=side)
    found = front_end(name, max_tokens=limit).tokenize(items, truncation_side=side)
    for tokens, wanted, uncut in zip(found, library.encode_batch(items), whole, strict=True):
        assert (column(tokens.ids), column(tokens.types)) == (wanted.ids, wanted.type_ids)
        assert (tokens.length, tokens.was_cut) == (len(wanted), len(uncut) > limit)


@pytest.fixture
def tokenized_lengths(monkeypatch):
    """The length of every string that reaches the library."""
    lengths, original = [], Tokenizer.ids
    monkeypatch.setattr(Tokenizer, "ids", lambda self, texts: lengths.extend(map(len, texts)) or original(self, texts))
    return lengths


@pytest.mark.parametrize(("unit", "most_characters"), [("a cat ", 2000), ("猫", 2000), (" ", 400_000), ("x", 400_000)])
def test_only_the_start_of_a_huge_text_is_tokenized(unit, most_characters, tokenized_lengths):
    (tokens,) = front_end().tokenize([unit * 5_000_000])
    assert tokens.was_cut
    assert sum(tokenized_lengths) < most_characters


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("limit", [23, 24])
def test_of_two_long_texts_the_longer_keeps_the_odd_token(side, limit):
    """Their starts mislead: the text with fewer tokens has more of them in its first characters."""
    texts = [
        "a" * 9 + ". " * 9,
        "a " * 200,
        "a " * 3000,
        "the " * 3000,
        "the " * 3001,
        "the    " * 4000,
        "a " * 140_000,
    ]
    pairs = [(first, second) for first in texts for second in texts[:-1]] + [(texts[-1], "the " * 150_000)]
    library = tokenizers.Tokenizer.from_file(str(TINY / "bert-embedder/tokenizer.json"))
    library.no_padding()
    library.no_truncation()
    counts = {text: len(library.encode(text, add_special_tokens=False)) for text in {*texts, pairs[-1][1]}}
    room = limit - 3
    for pair, tokens in zip(pairs, front_end(max_tokens=limit).tokenize(pairs, truncation_side=side), strict=True):
        if min(counts[text] for text in pair) > room // 2:
            assert sum(column(tokens.types)) - 1 == (room + (counts[pair[0]] <= counts[pair[1]])) // 2


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("padding", range(4))
def test_huge_bytes_are_read_as_their_string_is(side, padding):
    text = "a" * padding + "🐈" * 300_000 + "a" * padding
    as_bytes, as_string = front_end().tokenize([text.encode(), text], truncation_side=side)
    assert as_bytes == as_string


def test_words_after_many_spaces_still_count():
    spaced, plain = front_end().tokenize([" " * 50_000 + "a cat", "a cat"])
    assert spaced == plain


def test_one_query_is_tokenized_once(tokenized_lengths):
    model = tiny_model("bert-reranker")
    tokenized_lengths.clear()
    scores = model.run({"query": ["q" * 77], "text": PLAIN * 4})["score"]
    assert tokenized_lengths.count(77) == 1
    assert scores.tobytes() == model.run({"query": ["q" * 77] * 80, "text": PLAIN * 4})["score"].tobytes()


def test_the_second_text_can_have_a_limit_of_its_own():
    cut, short = front_end().tokenize([("a", "a a a a a"), ("a", "a a")], max_text_tokens=2)
    assert (cut.ids, cut.was_cut, short.was_cut) == (short.ids, True, False)


def test_a_prompt_goes_before_the_first_text():
    prompted = front_end(prompts={"query": "the ", "document": "a "}, default_prompt="document")
    assert prompted.tokenize(["cat", ("cat", "dog")]) == front_end().tokenize(["a cat", ("a cat", "dog")])
    assert prompted.tokenize(["cat"], prompt_name="query") == front_end().tokenize(["the cat"])
    with pytest.raises(bytemill.InvalidArgument, match=r"no prompt 'other'; the model has \['query', 'document'\]"):
        prompted.tokenize(["cat"], prompt_name="other")


def test_pieces_give_each_tokens_text_and_bytes():
    first, *pieces, last = front_end().pieces("À 猫 the")
    assert [piece[1:] for piece in pieces] == [("À", False, 0, 2), ("猫", False, 3, 6), ("the", False, 7, 10)]
    assert (first, last) == ((2, "[CLS]", True, None, None), (3, "[SEP]", True, None, None))
    assert front_end().pieces("À 猫 the", add_special_tokens=False) == pieces
    with pytest.raises(bytemill.LimitExceeded, match="262,144"):
        front_end().pieces("a" * 300_000)


def test_callers_tokens_merge_and_slice_without_changing_a_bit():
    model = tiny_model("bert-embedder")
    tokens = model.front_end.tokenize(TEXTS[:7]) + model.front_end.tokenize(TEXTS[7:])
    parts = list(slices(tokens, 40))
    assert all(sum(text.length for text in part) <= 40 or len(part) == 1 for part in parts)
    vectors = np.concatenate([model.run_tokens(part)["normalized"] for part in parts])
    assert vectors.tobytes() == outputs(model).tobytes()
    assert model.cost_of_tokens(tokens[:1]).work < model.cost_of_tokens(tokens).work


def test_the_memory_of_a_run_does_not_grow_with_the_texts():
    model = tiny_model("bert-embedder")
    few, many = (model.cost({"text": LONG * count}) for count in (10, 100))
    assert many.memory_bytes == few.memory_bytes
    assert many.work > 9 * few.work


def test_an_embedding_can_be_raw_or_shortened():
    model = tiny_model("bert-embedder")
    raw = model.predict(PLAIN, normalize=False)
    assert abs(np.linalg.norm(raw, axis=1) - 1).min() > 0.5
    for width in (8, 32):
        wanted = raw[:, :width] / np.linalg.norm(raw[:, :width], axis=1, keepdims=True)
        np.testing.assert_allclose(model.predict(PLAIN, dimensions=width), wanted, atol=1e-6)
    with pytest.raises(bytemill.InvalidArgument, match="dimensions is 33"):
        model.predict("a", dimensions=33)


def test_texts_come_as_lists_or_arrays_of_str_or_bytes():
    model, texts = tiny_model("bert-embedder"), ["a cat", "café"]
    encoded = [text.encode() for text in texts]
    wanted = model.run({"text": texts})["embedding"]
    for given in (
        tuple(texts),
        encoded,
        np.array(texts),
        np.array(texts, "T"),
        np.array(encoded),
        np.array(encoded, "O"),
    ):
        assert np.array_equal(model.run({"text": given})["embedding"], wanted)
    assert np.array_equal(model.run({"text": "a cat"})["embedding"], wanted[:1])


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"query": ["a"], "text": ["a", b"\xff"]}, "text 1 is not valid Unicode"),
        ({"query": ["a\ud800"], "text": ["a"]}, "query 0 is not valid Unicode"),
        ({"query": [["a"]], "text": ["a"]}, "query 0 is of type list"),
        ({"query": ["a"], "text": [101, 102]}, "text 0 is of type int"),
        ({"query": ["a"], "text": np.array([101])}, "'text' has dtype int64"),
        ({"query": ["a"], "text": np.array([["a"]])}, "with one axis"),
        ({"query": ["a"], "text": None}, "of type NoneType"),
        ({"query": ["a", "b"], "text": ["a"] * 3}, "2 queries for 3 texts"),
        ({"text": ["a"]}, "'query' is missing"),
        ({"texts": ["a"]}, "no input 'texts'"),
        (["a"], "must be a dict"),
    ],
)
def test_bad_input_is_refused(feeds, message):
    with pytest.raises(bytemill.InvalidArgument, match=message):
        tiny_model("bert-reranker").run(feeds)


def test_a_text_model_has_all_that_a_model_has():
    model = tiny_model("bert-embedder")
    assert len(model.profile({"text": PLAIN})) == len(model.steps({"text": PLAIN}))
    model.trim()
    assert model.resident_bytes > model.network.resident_bytes + 2**20


def test_the_front_end_travels_in_the_cache_entry(tmp_path):
    (tmp_path / "model.onnx").write_bytes(tiny_file("bert-dense"))
    first, second = (bytemill.load(tmp_path / "model.onnx", PackedCache(tmp_path / "cache")) for _ in range(2))
    assert second.from_cache
    assert second.description == first.description
    assert outputs(second).tobytes() == outputs(tiny_model("bert-dense")).tobytes()


def test_tokenizing_starts_no_threads(tmp_path):
    (tmp_path / "model.onnx").write_bytes(tiny_file("bert-embedder"))
    program = """
import os, sys
os.environ |= {"TOKENIZERS_PARALLELISM": "true", "RAYON_NUM_THREADS": "4", "BYTEMILL_THREADS": "1"}
import bytemill
before = len(os.listdir("/proc/self/task"))
bytemill.load(sys.argv[1]).run({"text": ["a cat"] * 200})
print(len(os.listdir("/proc/self/task")) - before)
"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path / "model.onnx"], text=True) == "0\n"


def with_metadata(key, change, name="bert-embedder"):
    """A converted model, after `change` has replaced one of its JSON entries."""
    model = onnx.load_from_string(tiny_file(name))
    (entry,) = (entry for entry in model.metadata_props if entry.key == key)
    changed = change(json.loads(entry.value))
    entry.value = changed if isinstance(changed, str) else json.dumps(changed)
    return model.SerializeToString()


def unigram(token):
    return {"type": "Unigram", "unk_id": 0, "vocab": [["<unk>", 0], [token, -1]]}


def template(*pieces):
    single = [{kind: {"id": name, "type_id": 0}} for kind, name in pieces]
    return {"type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": {}}


DOUBLING = {"type": "Replace", "pattern": {"String": "a"}, "content": "aa"}


@pytest.mark.parametrize(
    "change",
    [
        lambda _: "not JSON",
        lambda _: "[" * 100_000,
        lambda _: [],
        lambda old: old | {"model": {"type": "Other"}},
        lambda old: old | {"model": old["model"] | {"unk_token": "absent"}},
        lambda old: old | {"model": {"type": "BPE", "vocab": {"a": 0}, "merges": [], "dropout": 0.5}},
        lambda old: old | {"model": unigram("a" * 200_000)},  # freeing it would overflow the stack
        lambda old: old | {"normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAAA"}},  # panics
        lambda old: old | {"normalizer": {"type": "Sequence", "normalizers": [DOUBLING] * 60}},
        lambda old: old | {"post_processor": template(("SpecialToken", "absent"), ("Sequence", "A"))},  # panics
        lambda old: old | {"post_processor": template(("Sequence", "A"), ("Sequence", "A"))},
    ],
)
def test_a_broken_tokenizer_is_an_unsupported_model(change):
    with pytest.raises(bytemill.UnsupportedModel, match="tokenizer cannot be used"):
        load_bytes(with_metadata("bytemill.tokenizer", change))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _: "{", "is damaged"),
        (lambda old: old | {"format": 99}, "later release: format"),
        (lambda old: old | {"new": 1}, "later release: new"),
        (lambda old: old | {"text": {"max_tokens": 10**12}}, "text.max_tokens"),
        (lambda old: old | {"text": {"max_tokens": 2}}, "no room"),
        (lambda old: old | {"text": None}, "no tokenizer"),
        (lambda old: old | {"kind": "reranker"}, "must give score"),
    ],
)
def test_a_description_that_does_not_fit_is_refused(change, message):
    with pytest.raises(bytemill.UnsupportedModel, match=message):
        load_bytes(with_metadata("bytemill.description", change))


def test_an_id_past_the_word_table_is_an_error():
    def change(old):
        old["model"]["vocab"]["zebra"] = 100_000
        return old

    with pytest.raises(bytemill.InvalidArgument):
        load_bytes(with_metadata("bytemill.tokenizer", change)).run({"text": ["zebra"]})
