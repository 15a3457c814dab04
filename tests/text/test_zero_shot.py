"""Zero-shot classification against transformers' pipeline."""

import pytest

import bytemill
from tests.text.headed import CHOOSERS, CHOOSING, SHORT, TOPICS, assert_close, headed_model, references
from tests.text.texts import LONG, PLAIN
from tests.text.tiny import tiny_model


@pytest.mark.parametrize("name", CHOOSERS)
def test_scores_are_the_pipelines(name):
    for options, answers in zip(CHOOSING, references()[name], strict=True):
        assert_close(headed_model(name).predict([SHORT[0], LONG[0]], **options), answers)


def test_the_parameters_choose_the_task():
    model = headed_model("bert-nli")
    assert model.tasks == ("text-classification", "zero-shot-classification")
    assert {one["label"] for one in model.predict("a cat", top_k=3)[0]} == set(model.description.labels)
    ranked = model.predict("a cat", candidate_labels=TOPICS)
    assert {one["label"] for one in ranked} == set(TOPICS)
    assert model.predict("a cat", candidate_labels=TOPICS, top_k=1) == ranked[:1]
    with pytest.raises(bytemill.InvalidArgument, match="no task 'zero-shot-classification'"):
        tiny_model("distilbert-classifier").predict("a cat", "zero-shot-classification", candidate_labels=TOPICS)


def test_a_text_has_the_same_scores_in_any_batch():
    model = headed_model("bert-nli", None)
    alone = [model.predict(text, candidate_labels=TOPICS) for text in PLAIN]
    assert model.predict(PLAIN, candidate_labels=TOPICS) == alone


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "needs candidate_labels"),
        ({"candidate_labels": " , "}, "needs candidate_labels"),
        ({"candidate_labels": [1]}, "candidate_labels.0 is 1"),
        ({"candidate_labels": TOPICS, "hypothesis_template": "{0.__class__}"}, "must hold {} once"),
        ({"candidate_labels": TOPICS, "truncate": False}, "text 1, with a label, is longer"),
        ({"candidate_labels": ["a"] * 2**19 + ["b"]}, "pairs of an input and a label"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(bytemill.Error, match=cause):
        headed_model("bert-nli").predict(["a", LONG[0]], "zero-shot-classification", **options)
