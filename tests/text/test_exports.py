"""A folder of an unknown architecture, served from its ONNX export."""

import json

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer

import bytemill
from tests.graph.onnx_files import ints, model_of, normal, run_onnxruntime
from tests.text.tiny import TINY, converted, converted_bytes, copy_of, cosines, edit_json, load_bytes

TEXTS = ["a cat", "", "the dog sat on a mat in the rain", "a cat"]
INPUTS = "int64[N,T] input_ids, int64[N,T] attention_mask, int64[N,T] token_type_ids"
# Its convolution reads a text's neighbours without the mask, so padding would change the answer.
ENCODER = """
    words = Gather(word_table, input_ids)  kinds = Gather(type_table, token_type_ids)  x = Add(words, kinds)
    t = Transpose<perm=[0,2,1]>(x)  s = MatMul(x, t)  u = Unsqueeze(attention_mask, one)  seen = Cast<to=9>(u)
    masked = Where(seen, s, low)  p = Softmax(masked)  a = MatMul(p, x)  m = MatMul(a, w)
    c = Conv<pads=[1,1]>(t, kernel)  pooled = Transpose<perm=[0,2,1]>(c)  tokens = Add(m, pooled)"""


def exported(
    tmp_path, name, head="last_hidden_state = Tanh(tokens)", inputs=INPUTS, file="onnx/model.onnx", more=(), **saving
):
    """A tiny model's folder, with another network in place of its weights. Also that network."""
    folder = copy_of(name, tmp_path)
    (folder / "model.safetensors").unlink()
    edit_json(folder / "config.json", model_type="new_kind", auto_map={"AutoModel": "their_code.Model"})
    config = json.loads((folder / "config.json").read_text())
    width = config.get("hidden_size") or config["dim"]
    weights = {
        "word_table": normal(config["vocab_size"], width, scale=0.3),
        "type_table": normal(2, width, scale=0.3),
        "w": normal(width, width, scale=0.2),
        "kernel": normal(width, width, 3, scale=0.1),
        "classes": normal(width, len(config.get("id2label", "ab"))),
        "one": ints(1),
        "low": np.float32(-1e9),
        **dict(more),
    }
    output = head.split("  ")[-1].split(" = ")[0]
    output = f"tokens, float[] {output}" if output == "sentence_embedding" else output
    model = model_of(f"({inputs}) => (float[] {output}) {{ {ENCODER}  {head} }}", **weights)
    (folder / file).parent.mkdir(exist_ok=True)
    onnx.save(onnx.ModelProto.FromString(model.SerializeToString()), folder / file, **saving)
    return folder, model


def by_onnxruntime(folder, model, *texts):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    encoding = tokenizer.encode(*texts)
    columns = {
        "input_ids": encoding.ids,
        "attention_mask": encoding.attention_mask,
        "token_type_ids": encoding.type_ids,
    }
    *_, output = run_onnxruntime(model, {name: ints(*values)[None] for name, values in columns.items()}).values()
    return output[0]


@pytest.mark.parametrize(
    "layout",
    [{}, {"file": "model.onnx"}, {"save_as_external_data": True, "location": "model.onnx_data", "size_threshold": 99}],
)
def test_an_embedder_is_pooled_as_its_folder_says_and_has_the_same_bits_alone(tmp_path, layout):
    folder, model = exported(tmp_path, "bert-embedder", **layout)
    edit_json(folder / "config_sentence_transformers.json", default_prompt_name=None)
    edit_json(folder / "1_Pooling/config.json", pooling_mode="max")
    loaded = bytemill.load(folder)
    found = loaded.run({"text": TEXTS})["embedding"]
    wanted = np.array([by_onnxruntime(folder, model, text).max(0) for text in TEXTS])
    np.testing.assert_allclose(found, wanted / np.linalg.norm(wanted, axis=1, keepdims=True), atol=1e-6)
    np.testing.assert_array_equal(found[:1], loaded.run({"text": TEXTS[:1]})["embedding"])
    assert loaded.cost({"text": TEXTS}).work > loaded.cost({"text": TEXTS[2:3]}).work
    assert bytemill.load(folder).from_cache


HEAD = "mean = ReduceMean<keepdims=0>(tokens, one)  logits = MatMul(mean, classes)"


def test_a_reranker_is_told_which_text_each_token_is_from(tmp_path):
    folder, model = exported(tmp_path, "bert-reranker", HEAD)
    found = converted(folder).run({"query": ["a cat"], "text": TEXTS[2:]})["score"]
    np.testing.assert_allclose(found, [by_onnxruntime(folder, model, "a cat", x)[0] for x in TEXTS[2:]], atol=1e-5)


def test_a_classifier_keeps_its_labels(tmp_path):
    folder, model = exported(tmp_path, "distilbert-classifier", HEAD)
    loaded = converted(folder)
    assert loaded.description.labels == converted(TINY / "distilbert-classifier").description.labels
    assert loaded.outputs[0].shape == (-1, len(loaded.description.labels))
    wanted = [by_onnxruntime(folder, model, text) for text in TEXTS]
    np.testing.assert_allclose(loaded.run({"text": TEXTS})["logits"], wanted, atol=1e-5)


def test_a_server_gives_it_the_text_routes(start_server, tmp_path):
    folder, _ = exported(tmp_path, "roberta-masked")
    server = start_server(repository=folder)
    reply = server.http.post("/v1/embeddings", json={"input": TEXTS[2:]}).raise_for_status()
    found = np.array([entry["embedding"] for entry in reply.json()["data"]], np.float32)
    np.testing.assert_array_equal(found, converted(folder).run({"text": TEXTS[2:]})["embedding"])


def test_it_is_narrowed_only_when_asked(tmp_path):
    folder, _ = exported(tmp_path, "bert-dense")
    content = converted_bytes(folder)
    plain, narrow = load_bytes(content), converted(folder, "int8")
    assert (plain.description.precision, narrow.description.precision) == ("float32", "int8")
    assert content == converted_bytes(folder)
    assert 0.995 < cosines(*(model.run({"text": TEXTS})["embedding"] for model in (plain, narrow))).min() < 1


def test_a_known_architecture_is_converted_from_its_own_weights(tmp_path):
    folder = copy_of("bert-embedder", tmp_path)
    (folder / "onnx").mkdir()
    (folder / "onnx/model.onnx").write_text("never read")
    assert not converted(folder).description.one_text_a_run


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": f"{INPUTS}, float[N,3] pixel_values"}, "pixel_values.* it must take input_ids"),
        ({"head": "logits = Tanh(tokens)"}, "must give a vector for each token"),
        ({"head": "last_hidden_state = Add(tokens, w)"}, "cannot run on a text"),
        ({"save_as_external_data": True, "location": "other.bin", "size_threshold": 99}, "has weights in 'other.bin'"),
    ],
)
def test_refusals(tmp_path, options, message):
    with pytest.raises(bytemill.UnsupportedModel, match=message):
        bytemill.load(exported(tmp_path, "bert-embedder", **options)[0])


def test_a_head_for_tokens_is_refused_by_name_and_a_damaged_export_in_one_line(tmp_path):
    folder, _ = exported(tmp_path, "distilbert-classifier", HEAD)
    (folder / "onnx/model.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(bytemill.UnsupportedModel, match="not an ONNX model"):
        bytemill.load(folder)
    edit_json(folder / "config.json", architectures=["NewForQuestionAnswering"])
    with pytest.raises(bytemill.UnsupportedModel, match="NewForQuestionAnswering"):
        bytemill.load(folder)


@pytest.mark.parametrize(("positions", "first"), [(512, 0), (514, 2)])
def test_position_ids_start_where_the_architecture_counts_from(tmp_path, positions, first):
    head = "at = Cast<to=1>(position_ids)  two = Add(one, one)  column = Unsqueeze(at, two)  y = Add(tokens, column)"
    folder, _ = exported(tmp_path, "bert-embedder", head, f"{INPUTS}, int64[N,T] position_ids")
    edit_json(folder / "config.json", max_position_embeddings=positions)
    (tokens,) = bytemill.load(folder).front_end.tokenize(["a cat"])
    assert np.frombuffer(tokens.positions, np.int32).tolist() == list(range(first, first + tokens.length))


@pytest.mark.parametrize("name", ["roberta-masked", "bert-embedder"])
def test_an_exports_own_sentence_embedding_is_the_answer(tmp_path, name):
    head = "most = ReduceMax<keepdims=0>(tokens, one)  sentence_embedding = MatMul(most, w)"
    folder, model = exported(tmp_path, name, head)
    wanted = [by_onnxruntime(folder, model, text) for text in TEXTS]
    np.testing.assert_allclose(converted(folder).run({"text": TEXTS})["embedding"], wanted, atol=1e-5)
    assert cosines(converted(folder, pooling="mean").run({"text": TEXTS})["embedding"], np.array(wanted)).max() < 0.9


def test_an_export_does_not_excuse_an_adapter_or_damaged_weights(tmp_path):
    folder, _ = exported(tmp_path, "bert-embedder")
    edit_json(folder / "adapter_config.json")
    with pytest.raises(bytemill.UnsupportedModel, match="describes an adapter"):
        bytemill.load(folder)
    (folder / "adapter_config.json").unlink()
    edit_json(folder / "config.json", model_type="bert", auto_map=...)
    (folder / "model.safetensors.index.json").write_text("{")
    with pytest.raises(bytemill.UnsupportedModel, match="not valid JSON"):
        bytemill.load(folder)


def test_a_limit_below_the_length_of_the_trial_texts_is_no_fault(tmp_path, monkeypatch):
    monkeypatch.delenv("BYTEMILL_TRUNCATE")
    folder, _ = exported(tmp_path, "bert-reranker", HEAD)
    assert bytemill.convert(folder, tmp_path / "short.onnx", max_tokens=8).max_tokens == 8


@pytest.mark.parametrize(("source", "runs_together"), [("tokens", False), ("x", True)])
def test_a_tagger_gives_each_tokens_logits(tmp_path, source, runs_together):
    folder, model = exported(tmp_path, "distilbert-classifier", f"logits = MatMul({source}, classes)")
    edit_json(folder / "config.json", architectures=["NewForTokenClassification"])
    edit_json(folder / "tokenizer_config.json", model_input_names=["input_ids", "attention_mask"])
    loaded = bytemill.load(folder)
    assert loaded.takes_one_text != runs_together
    wanted = np.concatenate([by_onnxruntime(folder, model, text) for text in TEXTS])
    np.testing.assert_allclose(loaded.run({"text": TEXTS})["logits"], wanted, atol=1e-5)
    assert loaded.predict("a cat " * 100)[-1]["end"] == 599


@pytest.mark.parametrize(
    ("setting", "offered"), [({"hidden_act": "mish"}, True), ({"hidden_size": "not supported"}, False)]
)
def test_pytorch_is_offered_for_a_variant_and_not_for_a_damaged_file(tmp_path, monkeypatch, setting, offered):
    monkeypatch.setattr("bytemill.conversion.sources.exports.find_spec", lambda name: None)
    edit_json((folder := copy_of("bert-embedder", tmp_path)) / "config.json", **setting)
    with pytest.raises(bytemill.UnsupportedModel, match=next(iter(setting))) as refusal:
        bytemill.load(folder)
    assert ("PyTorch can export" in str(refusal.value)) == offered
