"""A vector for each token, against sentence-transformers, and at no cost to the requests that want none."""

import numpy as np
import pytest

import bytemill
from bytemill.graph.primitives.product import ProductForm
from bytemill.inputs.options import RunOptions
from bytemill.runtime import Cost
from bytemill.runtime.work import Limits
from tests.text.headed import references
from tests.text.texts import PLAIN
from tests.text.tiny import TINY, converted, tiny_model

BY_TOKEN, AMPLE = RunOptions(truncate=True, by_token=True), Cost(2**40, 2**60)


@pytest.mark.parametrize("pooling", ["mean", "cls", "last"])
def test_vectors_are_those_before_any_pooling_and_leave_other_requests_alone(pooling):
    model, texts = converted(TINY / "bert-embedder", pooling=pooling), ["a cat", "42"]
    works = [model.work({"text": texts}, options, Limits()) for options in [BY_TOKEN, RunOptions()] * 2]
    while waiting := [work for work in works if work.outcome is None]:
        waiting[0].run(waiting, AMPLE)
    for by_token, pooled in (works[:2], works[2:]):
        found = np.split(by_token.outcome["token_vectors"], by_token.outcome["offsets"][1:-1])
        for rows, wanted in zip(found, references()["tokens"], strict=True):
            np.testing.assert_allclose(rows, wanted, atol=1e-5)
        assert np.array_equal(pooled.outcome["embedding"], model.run({"text": texts})["embedding"])


def test_a_decoders_texts_keep_the_tokens_that_they_share():
    model, texts = converted(TINY / "../tiny_decoders/qwen3-embedder"), [f"{PLAIN[3]} {end}" for end in PLAIN[:4]]
    together, *alone = (model.work({"text": some}, BY_TOKEN, Limits()).run_alone() for some in (texts, *zip(texts)))
    assert np.diff(together["offsets"]).tolist() == [text.length for text in model.front_end.tokenize(texts)]
    assert np.array_equal(together["token_vectors"], np.concatenate([one["token_vectors"] for one in alone]))
    pooled = model.predict(texts, normalize=False)
    assert np.array_equal(together["token_vectors"][together["offsets"][1:] - 1], pooled)


def test_an_embedder_of_one_token_still_computes_its_last_layer_for_that_alone():
    steps = converted(TINY / "bert-embedder", pooling="cls").steps({"text": PLAIN})
    assert [node.shape[0] for node in steps if isinstance(node.op, ProductForm)][-3:] == [len(PLAIN)] * 3


def test_the_vectors_count_as_a_requests_memory():
    def check(cost):
        if cost.memory_bytes > 2**20:
            raise bytemill.LimitExceeded("too much")

    work = tiny_model("bert-embedder").work({"text": PLAIN * 100}, BY_TOKEN, Limits(check))
    with pytest.raises(bytemill.LimitExceeded):
        work.run_alone()
    assert work.tokens < 2000
