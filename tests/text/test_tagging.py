"""Token classification against transformers' pipeline, and texts that take several windows."""

import numpy as np
import pytest

import bytemill
from bytemill.inputs import windows
from bytemill.inputs.options import RunOptions
from bytemill.runtime import Cost
from bytemill.runtime.work import Limits
from tests.text.headed import MAX_TOKENS, SHORT, TAGGERS, TAGGING, assert_close, headed_folder, headed_model, references
from tests.text.texts import LONG, TEXTS
from tests.text.tiny import converted

EVERY_TOKEN = {"aggregation_strategy": "none", "ignore_labels": []}


@pytest.mark.parametrize("name", TAGGERS)
def test_entities_are_the_pipelines(name):
    model, wanted = headed_model(name), references()[name]
    assert model.tasks == ("token-classification",)
    assert_close(model.run({"text": SHORT[:1]})["logits"].tolist(), wanted["logits"])
    for (texts, options), answers in zip(TAGGING, wanted["answers"], strict=True):
        assert any(answers)
        assert_close(model.predict(texts, **options), answers)


def test_one_text_gets_a_flat_list_of_groups():
    model = headed_model("bert-tagger")
    assert model.predict(SHORT[0]) == model.predict([SHORT[0].encode()], aggregation_strategy="simple")[0]


def test_the_default_is_int16_and_a_text_has_the_same_bits_in_any_batch():
    model = headed_model("bert-tagger", None)
    assert model.precision == "int16"
    assert model.outputs == (("logits", np.float32, (-1, 5)), ("offsets", np.int64, (-1,)))
    together, alone = model.run({"text": TEXTS}), [model.run({"text": [text]})["logits"] for text in TEXTS]
    assert together["logits"].tobytes() == np.concatenate(alone).tobytes()
    assert np.diff(together["offsets"]).tolist() == [len(model.front_end.pieces(text)) for text in TEXTS]
    assert model.predict(TEXTS) == list(map(model.predict, TEXTS))
    assert [array.tolist() for array in model.run({"text": []}).values()] == [[], [0]]


@pytest.mark.parametrize("stride", [None, 0, 7, MAX_TOKENS - 3])
def test_each_token_of_a_long_text_is_read_once_where_it_has_most_context(stride):
    model, room = headed_model("bert-tagger"), MAX_TOKENS - 2
    ids = model.front_end.tokenizer.ids([LONG[0]])[0]
    step = room - (room // 4 if stride is None else stride)
    starts = [start for start in range(0, len(ids), step) if not start or start - step + room < len(ids)]
    runs = [model.run_tokens([model.front_end.framed(ids[at : at + room], was_cut=False)])["logits"] for at in starts]
    wanted = [runs[0][0]]
    for token in range(len(ids)):
        at = min(reversed(range(len(starts))), key=lambda at: abs(starts[at] + (room - 1) / 2 - token))
        wanted.append(runs[at][1 + token - starts[at]])
    found = model.work({"text": LONG[:1]}, RunOptions(stride=stride), Limits()).run_alone()
    assert np.array_equal(found["logits"], [*wanted, runs[-1][-1]]) and found["offsets"].tolist() == [0, len(ids) + 2]


@pytest.mark.parametrize("name", ["bert-tagger", "roberta-tagger", "xlm-roberta-tagger"])
def test_a_text_is_tokenized_in_stretches_as_it_would_be_whole(name, monkeypatch):
    model, text = headed_model(name), LONG[2] + " " * 500 + "end "
    whole = model.predict(text, **EVERY_TOKEN)
    monkeypatch.setattr(windows, "STRETCH_CHARACTERS", 101)
    monkeypatch.setattr(windows, "_MARGIN", 60)
    assert model.predict(text, **EVERY_TOKEN) == whole and whole[-1]["end"] >= len(text) - 1


def test_only_a_request_can_ask_for_a_cut():
    model = headed_model("bert-tagger")  # which was loaded with truncate=True
    whole, cut = model.predict(LONG[1], **EVERY_TOKEN), model.predict(LONG[1], truncate=True, **EVERY_TOKEN)
    assert [token["index"] for token in whole] == list(range(1, len(model.front_end.pieces(LONG[1])) - 1))
    assert len(cut) == MAX_TOKENS - 2


def test_windows_count_as_texts_before_any_runs_and_their_logits_as_memory():
    model, costs = headed_model("bert-tagger"), []
    work = model.work({"text": LONG[1:2]}, RunOptions(), Limits(max_texts=3))
    with pytest.raises(bytemill.LimitExceeded, match="more than 3 windows"):
        work.run_alone()
    assert not work.tokens
    work = model.work({"text": LONG[2:] * 2}, RunOptions(), Limits(costs.append))
    assert work.pace == "bulk"
    assert work.run_alone()["logits"].nbytes < costs[-1].memory_bytes and work.turns > 4
    assert costs[-1] == Cost(work.held_bytes, 0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stride": MAX_TOKENS - 2}, "less than the 46 tokens"),
        ({"stride": -1}, "stride is -1"),
        ({"aggregation_strategy": "mean"}, "aggregation_strategy is 'mean'"),
        ({"ignore_labels": [1]}, "ignore_labels.0 is 1"),
        ({"top_k": 1}, "has no parameter 'top_k'"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(bytemill.InvalidArgument, match=cause):
        headed_model("bert-tagger").predict("a cat", **options)


@pytest.mark.parametrize("options", [{"prompts": {"a": "b"}}, {"pooling": "cls"}, {"pooling": "splade"}])
def test_an_embedders_options_are_refused(tmp_path, options):
    with pytest.raises(bytemill.Error, match=r"tagger|masked language model"):
        converted(headed_folder("bert-tagger", tmp_path), **options)


def test_a_tagger_whose_empty_text_has_no_tokens_can_be_narrowed(tmp_path):
    found, wanted = converted(headed_folder("qwen3-tagger", tmp_path), precision="int16"), headed_model("qwen3-tagger")
    assert found.run({"text": [""]})["offsets"].tolist() == [0, 0]
    np.testing.assert_allclose(*(model.run({"text": SHORT})["logits"] for model in (found, wanted)), atol=0.01)
