"""What a folder says about turning its logits into scores."""

import numpy as np
import pytest

import bytemill
from bytemill.inputs.labels import Labels
from bytemill.tensors import TensorSpec
from tests.text.tiny import converted, converted_bytes, copy_of, edit_json

SAVED, CONFIG = "config_sentence_transformers.json", "config.json"
IDENTITY = "torch.nn.modules.linear.Identity"


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize(
    ("file", "settings", "function"),
    [
        (SAVED, {}, sigmoid),
        (SAVED, {"activation_fn": IDENTITY}, np.asarray),
        (SAVED, {"activation_fn": "torch.nn.modules.activation.Tanh"}, np.tanh),
        (CONFIG, {"sentence_transformers": {"activation_fn": IDENTITY}}, np.asarray),
        (CONFIG, {"sbert_ce_default_activation_function": IDENTITY}, np.asarray),
        (CONFIG, {"problem_type": "regression"}, np.asarray),
        (CONFIG, {"problem_type": "regression", "sbert_ce_default_activation_function": "torch.nn.Sigmoid"}, sigmoid),
    ],
)
def test_tasks_score_a_reranker_as_its_folder_says_and_other_apis_from_0_to_1(
    text_server, tmp_path, file, settings, function
):
    edit_json((folder := copy_of("bert-reranker", tmp_path)) / SAVED, activation_fn=...)
    edit_json(folder / file, **settings)
    (tmp_path / "scored.onnx").write_bytes(converted_bytes(folder, precision="float32"))
    model, pair = bytemill.load(tmp_path / "scored.onnx"), {"query": "pets", "texts": ["a cat"]}
    (logit,) = model.run({"query": ["pets"], "text": ["a cat"]})["score"]

    def post(path, **body):
        return text_server.http.post(path, params={"model": "scored"}, json=body).json()

    with bytemill.Client(text_server.url) as client:
        client.push("scored", tmp_path / "scored.onnx")
        try:
            tasks = post("/models/scored", inputs=pair) + post("/", inputs=pair) + model.predict(pair)
            tei = post("/rerank", **pair) + post("/", **pair) + post("/predict", inputs=["pets", "a cat"])
            raw = post("/rerank", **pair, raw_scores=True) + post("/", **pair, raw_scores=True)
            raw += post("/predict", inputs=["pets", "a cat"], raw_scores=True)
            (cohere,) = post("/v2/rerank", query="pets", documents=["a cat"])["results"]
        finally:
            client.delete("scored")
    for entries, wanted in ((tasks, function(logit)), (tei, sigmoid(logit)), (raw, logit)):
        np.testing.assert_allclose([entry["score"] for entry in entries], [wanted] * 3, 1e-6)
    np.testing.assert_allclose(cohere["relevance_score"], sigmoid(logit), 1e-6)


def test_a_regression_keeps_its_raw_outputs_even_with_other_labels(text_server, tmp_path):
    edit_json((folder := copy_of("distilbert-classifier", tmp_path)) / CONFIG, problem_type="regression")
    bytemill.convert(folder, tmp_path / "first.onnx", precision="float32")
    bytemill.convert(tmp_path / "first.onnx", tmp_path / "second.onnx", labels=["x", "y", "z"])
    (logits,) = converted(folder).run({"text": ["a cat"]})["logits"]
    with bytemill.Client(text_server.url) as client:
        client.push("regression", tmp_path / "second.onnx")
        try:
            (ours,) = text_server.http.post("/v2/models/regression/classify", json={"text": ["a cat"]}).json()[
                "results"
            ]
            theirs = text_server.http.post("/predict", json={"model": "regression", "inputs": "a cat"}).json()
        finally:
            client.delete("regression")
    for entries in (ours, theirs):
        assert {entry["label"]: np.float32(entry["score"]) for entry in entries} == dict(
            zip("xyz", logits, strict=True)
        )


def test_an_activation_that_is_not_implemented_is_refused(tmp_path):
    edit_json((folder := copy_of("bert-reranker", tmp_path)) / SAVED, activation_fn="torch.nn.ReLU6")
    with pytest.raises(bytemill.UnsupportedModel, match=r"activation_fn.*ReLU6"):
        converted(folder)


@pytest.mark.parametrize(
    ("classes", "outputs", "named"),
    [
        (3, {"logits": (-1, 100, 4), "pred_boxes": (-1, 100, 4)}, ["logits"]),
        (4, {"logits": (-1, 300, 4), "pred_boxes": (-1, 300, 4)}, ["logits"]),
        (4, {"output_0": (-1, 100, 4), "box_scores": (-1, 100, 5)}, ["box_scores"]),
        (4, {"boxes": (-1, 4), "labels": (-1,)}, []),
        (4, {"dets": (1, -1, 5), "labels": (1, -1)}, []),
        (4, {"y": (-1, 4), "features": (-1, 64)}, ["y"]),
        (4, {"y": (-1, 7, 4)}, ["y"]),
    ],
)
def test_a_detectors_boxes_get_no_class_names(classes, outputs, named):
    specs = [TensorSpec(name, np.dtype(np.float32), shape) for name, shape in outputs.items()]
    assert list(Labels(names=tuple("abcd"[:classes])).by_output(specs)) == named
