"""Static embeddings, against model2vec and sentence-transformers."""

import json
import shutil

import numpy as np
import pytest

import bytemill
from tests.text.static import STATIC, STATIC_TEXTS
from tests.text.test_hub import convert
from tests.text.tiny import converted, converted_bytes, edit_json, edit_weights

REFERENCES = np.load(STATIC / "references.npz")
NAMES = sorted(folder.name for folder in STATIC.iterdir() if folder.is_dir())


def embed(model, texts):
    return model.run({"text": texts})["embedding"]


def copy_of(name, parent):
    return shutil.copytree(STATIC / name, parent / name)


@pytest.mark.parametrize("name", NAMES)
def test_the_vectors_are_the_librarys_by_every_path_and_in_any_batch(name):
    model, wanted = converted(STATIC / name), REFERENCES[name]
    found = embed(model, STATIC_TEXTS)  # the library tokenizes the texts whose characters are new
    np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5)
    assert np.concatenate([embed(model, [text]) for text in STATIC_TEXTS]).tobytes() == found.tobytes()
    assert embed(model, [text.encode() for text in STATIC_TEXTS] * 8).tobytes() == found.tobytes() * 8
    assert np.array(model.predict(STATIC_TEXTS * 8), np.float32).tobytes() == found.tobytes() * 8
    assert embed(model, []).shape == (0, wanted.shape[1])


@pytest.mark.parametrize("name", NAMES)
def test_by_default_it_is_one_embedding_bag_of_a_narrow_table(name):
    model = bytemill.load(STATIC / name)
    np.testing.assert_allclose(embed(model, STATIC_TEXTS), REFERENCES[name], rtol=2e-3, atol=2e-3)
    bags = [step.op for step in model.steps({"text": ["a cat"]}) if type(step.op).__name__ == "Bags"]
    assert [bag.bits for bag in bags] == [8 if "int8" in name else 16]


@pytest.mark.parametrize("long", ["a " * 25, " " * 200 + "a", "한 " * 25])
def test_a_text_is_cut_only_when_that_is_asked_for(long):
    model = bytemill.load(STATIC / "model2vec", truncate=False)
    assert embed(model, ["a " * 20]).any()
    for run in (lambda texts: embed(model, texts), model.predict):
        with pytest.raises(bytemill.Error, match=r"text 300 is longer than .* 24 tokens or \d+ characters"):
            run(["a cat"] * 300 + [long])


@pytest.mark.parametrize("bad", [7, None, ("a", "b"), "\ud800", b"\xff"])
def test_what_is_not_a_text_is_refused_by_its_position(bad):
    with pytest.raises(bytemill.InvalidArgument, match="text 1 is"):
        embed(bytemill.load(STATIC / "model2vec"), ["a", bad])


def test_the_module_may_have_a_folder_and_only_its_files_are_downloaded(hub, tmp_path):
    hub.models["a/static"] = folder = copy_of("cut", tmp_path)
    (folder / "0_StaticEmbedding").mkdir()
    for name in ("model.safetensors", "tokenizer.json"):
        (folder / name).rename(folder / "0_StaticEmbedding" / name)
    modules = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps([modules[0] | {"path": "0_StaticEmbedding"}]))
    needed = {str(path.relative_to(folder)) for path in folder.rglob("*.*")}
    (folder / "model.onnx").write_text("")
    convert(hub, "hf://a/static", tmp_path / "static.onnx")
    assert hub.downloads() == needed
    found = embed(bytemill.load(tmp_path / "static.onnx"), STATIC_TEXTS)
    np.testing.assert_allclose(found, REFERENCES["cut"], atol=2e-3)


def test_a_server_gives_the_same_bits(start_server):
    server = start_server("--truncate", repository=STATIC / "model2vec")
    with bytemill.Client(server.url) as client:
        found = client.infer("model2vec", {"text": STATIC_TEXTS * 40})["embedding"]
    assert found.tobytes() == embed(bytemill.load(STATIC / "model2vec"), STATIC_TEXTS * 40).tobytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors | {"mapping": tensors["mapping"] + 1}, "not among the table's 20"),
        (lambda tensors: tensors | {"mapping": tensors["mapping"][:-1]}, "the tokenizer gives the id"),
        (lambda tensors: tensors | {"weights": tensors["weights"][:-1]}, "'weights' has shape"),
        (lambda tensors: tensors | {"embeddings": tensors["embeddings"][0]}, "need a matrix"),
        (lambda tensors: tensors | {"scales": tensors["weights"]}, "'scales' has no place"),
    ],
)
def test_tensors_that_do_not_fit_are_refused(change, message, tmp_path):
    edit_weights(folder := copy_of("model2vec-int8", tmp_path), change)
    with pytest.raises(bytemill.UnsupportedModel, match=message):
        converted_bytes(folder)


def test_a_damaged_tokenizer_and_another_pooling_are_refused(tmp_path):
    with pytest.raises(bytemill.InvalidArgument, match="always a mean"):
        converted_bytes(folder := copy_of("model2vec", tmp_path), pooling="max")
    edit_json(folder / "tokenizer.json", model={"vocab": 3})
    with pytest.raises(bytemill.UnsupportedModel, match="tokenizer cannot be used"):
        converted_bytes(folder)
