"""The forms in which people have Hugging Face folders, and what is refused."""

import json
import os
import subprocess

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import bytemill
from tests.text.tiny import (
    REFERENCES,
    TINY,
    converted,
    converted_bytes,
    copy_of,
    cosines,
    edit_json,
    edit_weights,
    outputs,
    tiny_file,
)


def bare_vocabulary(folder):
    model = json.loads((folder / "tokenizer.json").read_text())["model"]
    if model["type"] == "BPE":
        (folder / "vocab.json").write_text(json.dumps(model["vocab"]))
        (folder / "merges.txt").write_text("#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in model["merges"]))
    else:
        (folder / "vocab.txt").write_text(
            "".join(f"{word}\n" for word in sorted(model["vocab"], key=model["vocab"].get))
        )
    (folder / "tokenizer.json").unlink()


def vocabulary_alone(folder):
    bare_vocabulary(folder)
    (folder / "tokenizer_config.json").unlink()


def saved_on_windows(folder):
    bare_vocabulary(folder)
    for path in [*folder.rglob("*.json"), *folder.rglob("*.txt")]:
        path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")


def old_names(folder):
    def renamed(name):
        return "bert." + name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")

    buffers = {"bert.embeddings.position_ids": np.arange(64)[None]}
    edit_weights(folder, lambda tensors: {renamed(name): tensor for name, tensor in tensors.items()} | buffers)


def shards(folder):
    tensors = load_file(folder / "model.safetensors")
    places = {name: f"model-0000{index % 3}-of-00003.safetensors" for index, name in enumerate(tensors)}
    for shard in set(places.values()):
        save_file({name: tensors[name] for name in tensors if places[name] == shard}, folder / shard)
    edit_json(folder / "model.safetensors.index.json", weight_map=places)
    (folder / "model.safetensors").unlink()


def old_sentence_transformers(folder):
    """Pooling by flags, the limit in its own file, no folder for Normalize, and the transformer in a subfolder."""
    flags = {
        "pooling_mode_mean_tokens": True,
        "pooling_mode_cls_token": False,
        "pooling_mode_weightedmean_tokens": False,
    }
    edit_json(folder / "1_Pooling/config.json", pooling_mode=..., **flags)
    edit_json(folder / "tokenizer_config.json", model_max_length=1e30)
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 48, "do_lower_case": false}')
    (folder / "0_Transformer").mkdir()
    for name in (
        "config.json",
        "model.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
        "sentence_bert_config.json",
    ):
        (folder / name).rename(folder / "0_Transformer" / name)
    listed = [("0_Transformer", "Transformer"), ("1_Pooling", "Pooling"), ("absent", "Normalize")]
    entries = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in listed]
    (folder / "modules.json").write_text(json.dumps(entries))


def padding_and_truncation_of_its_own(folder):
    padding = {"strategy": {"Fixed": 8}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
    truncation = {"max_length": 8, "strategy": "LongestFirst", "stride": 0}
    edit_json(folder / "tokenizer.json", padding=padding, truncation=truncation)


def make_cased(folder):
    normalizer = json.loads((folder / "tokenizer.json").read_text())["normalizer"]
    edit_json(folder / "tokenizer.json", normalizer=normalizer | {"lowercase": False})


def lowercased_by_sentence_transformers(folder):
    edit_json(folder / "tokenizer_config.json", do_lower_case=False, strip_accents=True)
    edit_json(folder / "sentence_bert_config.json", do_lower_case=True)
    added = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    assert not any(token["normalized"] for token in added)


def unread_position_type(folder):
    edit_json(folder / "config.json", position_embedding_type="sans_pos")


def old_rotary_settings(folder):
    thetas = {"global_rope_theta": 160000.0, "local_rope_theta": 10000.0, "global_attn_every_n_layers": 3}
    edit_json(folder / "config.json", rope_parameters=..., layer_types=..., **thetas)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("bert-reranker", bare_vocabulary),
        ("bert-dense", bare_vocabulary),
        ("mpnet-embedder", bare_vocabulary),
        ("roberta-masked", vocabulary_alone),
        ("distilbert-classifier", vocabulary_alone),
        ("bert-embedder", saved_on_windows),
        ("bert-embedder", old_names),
        ("bert-embedder", shards),
        ("bert-embedder", old_sentence_transformers),
        ("bert-embedder", padding_and_truncation_of_its_own),
        ("bert-embedder", make_cased),  # tokenizer_config.json overrules it
        ("bert-embedder", lowercased_by_sentence_transformers),
        ("modernbert-masked", old_rotary_settings),
        ("modernbert-masked", unread_position_type),
    ],
)
def test_another_form_of_a_folder_gives_the_same_outputs(name, change, tmp_path):
    change(folder := copy_of(name, tmp_path))
    np.testing.assert_allclose(outputs(converted(folder)), REFERENCES[name], atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_weights_are_read_exactly(dtype, tmp_path):
    folder = copy_of("bert-embedder", tmp_path)
    edit_weights(folder, lambda tensors: {name: tensor.astype(dtype) for name, tensor in tensors.items()})
    narrow = converted_bytes(folder, precision="float32")
    edit_weights(folder, lambda tensors: {name: tensor.astype(np.float32) for name, tensor in tensors.items()})
    assert narrow == converted_bytes(folder, precision="float32") != tiny_file("bert-embedder")


def test_weights_too_large_for_float16_stay_in_float32(tmp_path):
    folder, name = copy_of("bert-embedder", tmp_path), "embeddings.word_embeddings.weight"
    edit_weights(folder, lambda tensors: tensors | {name: tensors[name] * 1e5})
    assert cosines(outputs(converted(folder, "float16")), outputs(converted(folder))).min() > 0.99999


def test_options_overrule_the_folder(tmp_path):
    pooled = {mode: converted(TINY / "roberta-masked", pooling=mode, max_tokens=6) for mode in ("cls", "last", "max")}
    first, second = ({"text": [f"the first words agree {ending}"]} for ending in ("and so", "but not"))
    vectors = {model.run(feeds)["embedding"].tobytes() for model in pooled.values() for feeds in (first, second)}
    assert len(vectors) == 3
    (tmp_path / "labels.txt").write_text("bad\r\nso so\r\ngood\r\n", "utf-8-sig", newline="")
    assert converted(TINY / "distilbert-classifier", labels=tmp_path / "labels.txt").description.labels[1] == "so so"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("roberta-masked", {"max_tokens": 65}, "it must be 1 to 64"),
        ("roberta-masked", {"precision": "int4"}, "precision is 'int4'"),
        ("roberta-masked", {"labels": ["a"]}, "labels are for classifiers"),
        ("distilbert-classifier", {"labels": ["a"]}, "1 labels are given, and the model has 3"),
        ("distilbert-classifier", {"pooling": "cls"}, "pooling is for embedders"),
        ("absent", {}, "there is no file or folder"),
    ],
)
def test_a_wrong_option_is_refused(name, options, message):
    with pytest.raises(bytemill.InvalidArgument, match=message):
        converted_bytes(TINY / name, **options)


def refusal(folder):
    with pytest.raises(bytemill.UnsupportedModel) as refused:
        bytemill.convert(folder, folder.parent / "out.onnx", precision="float32")
    assert "\n" not in str(refused.value)
    assert not list(folder.parent.glob("*.onnx")) + list(folder.parent.glob(".*"))
    return str(refused.value)


@pytest.mark.parametrize(
    ("name", "file", "key", "value"),
    [
        ("bert-embedder", "config.json", "model_type", "xlnet"),
        ("bert-embedder", "config.json", "hidden_act", "mish"),
        ("bert-embedder", "config.json", "position_embedding_type", "relative_key"),
        ("bert-embedder", "config.json", "is_decoder", True),
        ("bert-embedder", "config.json", "quantization_config", {"bits": 4}),
        ("bert-embedder", "config.json", "num_attention_heads", 5),
        ("bert-embedder", "config.json", "hidden_size", "32"),
        ("bert-embedder", "config.json", "vocab_size", ...),
        ("bert-embedder", "1_Pooling/config.json", "pooling_mode", "weightedmean"),
        ("bert-embedder", "1_Pooling/config.json", "pooling_mode_weightedmean_tokens", True),
        ("bert-embedder", "config_sentence_transformers.json", "model_type", "SparseEncoder"),
        ("bert-embedder", "config_sentence_transformers.json", "default_prompt_name", "absent"),
        ("bert-embedder", "sentence_bert_config.json", "query_length", 32),
        ("bert-embedder", "tokenizer_config.json", "split_special_tokens", True),
        ("bert-dense", "2_Dense/config.json", "activation_function", "os.system"),
        ("bert-dense", "2_Dense/config.json", "module_input_name", "token_embeddings"),
        ("distilbert-classifier", "config.json", "id2label", {"0": "a", "1": "b", "3": "c"}),
        ("mpnet-embedder", "config.json", "relative_attention_num_buckets", 64),
        ("modernbert-masked", "config.json", "rope_scaling", {"rope_type": "longrope"}),
        ("modernbert-masked", "config.json", "layer_types", ["linear_attention"] * 4),
    ],
)
def test_a_setting_that_is_not_implemented_is_refused_by_name(name, file, key, value, tmp_path):
    edit_json((folder := copy_of(name, tmp_path)) / file, **{key: value})
    message = refusal(folder)
    assert key in message
    assert file in message


@pytest.mark.parametrize("head", ["ForMultipleChoice", "ForQuestionAnswering", "ForCausalLM", "LMHeadModel"])
def test_other_heads_are_refused_by_name(head, tmp_path):
    edit_json((folder := copy_of("roberta-masked", tmp_path)) / "config.json", architectures=[f"Roberta{head}"])
    assert f"Roberta{head}" in refusal(folder)


def set_module(folder, index, **changes):
    modules = json.loads((folder / "modules.json").read_text())
    modules[index] |= changes
    (folder / "modules.json").write_text(json.dumps(modules))


def link_outside(folder, name):
    (folder / name).rename(folder.parent / "outside")
    (folder / name).symlink_to(folder.parent / "outside")


def shard_outside(folder):
    (folder / "model.safetensors").rename(folder.parent / "outside")
    edit_json(folder / "model.safetensors.index.json", weight_map={"a": "../outside"})


def pipe(folder, name):
    (folder / name).unlink()
    os.mkfifo(folder / name)


def with_tensor(name, values):
    return lambda folder: edit_weights(folder, lambda tensors: tensors | {name: values})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda folder: (folder / "config.json").unlink(), "no file config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "config.json is not valid JSON"),
        (lambda folder: (folder / "config.json").write_text("[]"), "config.json must hold a JSON object"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "no tokenizer.json"),
        (lambda folder: (folder / "tokenizer.json").write_text("{}"), "tokenizer cannot be used"),
        (lambda folder: (folder / "1_Pooling/config.json").unlink(), "no file 1_Pooling/config.json"),
        (lambda folder: (folder / "model.safetensors").unlink(), "no file model.safetensors"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), ".bin is damaged"),
        (lambda folder: os.truncate(folder / "model.safetensors", 9000), "model.safetensors is damaged"),
        (lambda folder: (folder / "adapter_config.json").write_text("{}"), "adapter"),
        (lambda folder: edit_json(folder / "config.json", num_hidden_layers=3), "no tensor 'encoder.layer.2"),
        (lambda folder: edit_json(folder / "config.json", intermediate_size=10**12), "has shape"),
        (with_tensor("encoder.layer.0.lora_A", np.zeros(2, "f4")), "'encoder.layer.0.lora_A' has no place"),
        (with_tensor("embeddings.LayerNorm.bias", np.full(32, np.nan, "f4")), "infinity or NaN"),
        (with_tensor("embeddings.LayerNorm.bias", np.zeros(32, "i1")), "is I8"),
        (lambda folder: set_module(folder, 2, type="own_code.Normalize"), "own_code.Normalize"),
        (lambda folder: set_module(folder, 1, path="../bert-embedder/1_Pooling"), "outside the model's folder"),
        (lambda folder: set_module(folder, 1, path=str(folder / "1_Pooling")), "outside the model's folder"),
        (lambda folder: link_outside(folder, "tokenizer.json"), "outside the model's folder"),
        (lambda folder: link_outside(folder, "1_Pooling"), "outside the model's folder"),
        (shard_outside, "outside the model's folder"),
        (lambda folder: pipe(folder, "model.safetensors"), "not a regular file"),
    ],
)
def test_a_damaged_or_straying_folder_is_refused(change, message, tmp_path):
    change(folder := copy_of("bert-embedder", tmp_path))
    assert message in refusal(folder)


def test_the_hub_caches_links_are_followed(tmp_path):
    """Large files are links to the model's blobs, which are links to a store that all models share."""
    blobs, snapshot = tmp_path / "models--an--example/blobs", tmp_path / "models--an--example/snapshots/abc"
    for folder in (blobs, snapshot, tmp_path / "blobs/01"):
        folder.mkdir(parents=True)
    for path in (TINY / "roberta-masked").iterdir():
        (blobs / path.name).write_bytes(path.read_bytes())
        (snapshot / path.name).symlink_to(f"../../blobs/{path.name}")
    (blobs / "model.safetensors").rename(tmp_path / "blobs/01/hash")
    (blobs / "model.safetensors").symlink_to("../../blobs/01/hash")
    model = converted(snapshot)
    assert (model.description.source, model.description.commit) == ("an/example", "abc")
    np.testing.assert_allclose(outputs(model), REFERENCES["roberta-masked"], atol=1e-5)


@pytest.mark.parametrize(("name", "kept"), [("bert-embedder", 8), ("bert-dense", 5), ("bert-embedder", 99)])
def test_a_saved_truncate_dim_keeps_the_first_dimensions(name, kept, tmp_path):
    edit_json((folder := copy_of(name, tmp_path)) / "config_sentence_transformers.json", truncate_dim=kept)
    np.testing.assert_allclose(outputs(converted(folder)), REFERENCES[name][:, :kept], atol=1e-5)


def test_a_folder_in_another_container_is_read_through_its_process(tmp_path):
    """As KServe mounts an oci:// model."""
    (inside := tmp_path / "inside").mkdir()
    script = 'mount -t tmpfs none "$0" && cp -r "$1"/. "$0" && echo ready && read _'
    command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, inside, TINY / "bert-embedder"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as container:
        if not container.stdout.readline():
            pytest.skip("this system allows no mount namespace")
        (tmp_path / "models").symlink_to(f"/proc/{container.pid}/root{inside}")
        assert converted_bytes(tmp_path / "models", precision="float32") == tiny_file("bert-embedder")
