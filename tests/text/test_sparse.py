"""SPLADE's sparse vectors against sentence-transformers."""

import numpy as np
import pytest

import bytemill
from bytemill.conversion.building import splade
from tests.command_line import run_command
from tests.text.headed import MAX_TOKENS, SHORT, SPLADES, headed_file, headed_folder, headed_model, references
from tests.text.texts import LONG, TEXTS
from tests.text.tiny import TINY, converted, cosines, edit_json, edit_weights

REFERRED = SHORT[:2] + LONG[:1]


def dense(model, texts=REFERRED, **options):
    rows = np.zeros((len(texts), model.answers.width))
    for row, entries in zip(rows, model.predict(texts, **options), strict=True):
        indices = [entry["index"] for entry in entries]
        row[indices] = values = [entry["value"] for entry in entries]
        assert indices == sorted(set(indices)) and all(values)
    return rows


@pytest.mark.parametrize("name", SPLADES)
def test_weights_are_those_of_sentence_transformers(name, tmp_path, monkeypatch):
    monkeypatch.setattr(splade, "_WORDS", 100)
    model = converted(headed_folder(name, tmp_path))
    assert model.tasks == ("sparse-embedding",)
    np.testing.assert_allclose(dense(model), references()[name], atol=2e-5, rtol=1e-5)


def test_the_default_is_int8_and_a_text_has_the_same_bits_in_any_batch():
    model = headed_model("bert-splade", None)
    assert model.precision == "int8" and cosines(dense(model), np.array(references()["bert-splade"])).min() > 0.995
    together, alone = model.run({"text": TEXTS}), [model.run({"text": [text]}) for text in TEXTS]
    assert [(name, array.dtype) for name, array in together.items()] == [spec[:2] for spec in model.outputs]
    assert np.diff(together["offsets"]).tolist() == [len(one["values"]) for one in alone]
    for name in ("indices", "values"):
        assert together[name].tobytes() == np.concatenate([one[name] for one in alone]).tobytes()
    assert model.predict("a cat", prompt_name="query") == model.predict("find: a cat")


def test_two_precisions_are_compared_as_whole_vectors(tmp_path):
    files = [tmp_path / "exact.onnx", tmp_path / "int8.onnx"]
    for file, precision in zip(files, ("float32", None), strict=True):
        file.write_bytes(headed_file("bert-splade", precision))
    code, out, err = run_command("compare", *files, "--max-error", "5%")
    assert code == 0 and "embedding: relative error" in out, err


def test_a_masked_language_model_is_sparse_when_asked():
    model = converted(TINY / "modernbert-masked", pooling="splade", max_tokens=MAX_TOKENS)
    np.testing.assert_allclose(dense(model), references()["modernbert-splade"], atol=2e-5)
    with pytest.raises(bytemill.UnsupportedModel, match="masked language model"):
        converted(TINY / "bert-embedder", pooling="splade")


def test_no_array_holds_every_word_for_every_token(tmp_path):
    folder, words = headed_folder("bert-splade", tmp_path), 30_000
    edit_json(folder / "config.json", vocab_size=words)
    edit_weights(
        folder, lambda old: {k: np.resize(x, (words, *x.shape[1:])) if len(x) > 200 else x for k, x in old.items()}
    )
    assert converted(folder).cost({"text": LONG[:1]}).memory_bytes < MAX_TOKENS * words * 4 / 6


def test_a_decoder_of_its_own_is_used(tmp_path):
    folder = headed_folder("bert-splade", tmp_path)
    table = "bert.embeddings.word_embeddings.weight"
    edit_weights(folder, lambda old: old | {"cls.predictions.decoder.weight": 0 * old[table]})
    assert converted(folder).predict("a cat") == [[]]  # the biases are all below zero
