"""CLIP, SigLIP and SigLIP 2 from Hugging Face folders, against transformers."""

import json
import re
from functools import cache

import numpy as np
import onnx
import pytest

import bytemill
from bytemill import InvalidArgument, UnsupportedModel
from bytemill.binding import machine
from bytemill.runtime import PackedCache
from tests.command_line import run_command
from tests.photos.files import converted, pngs
from tests.photos.towers import LABELS, NAMES, TEXTS, TOWERS
from tests.test_manual import BLOCK, ROOT
from tests.text.tiny import converted_bytes, copy_of, cosines, edit_json, edit_weights, load_bytes

REFERENCES = dict(np.load(TOWERS / "references.npz"))
INPUTS = {"text": TEXTS, "image": pngs()}


@cache
def tiny_file(name, precision="float32"):
    return converted_bytes(TOWERS / name, precision=precision)


def vectors(model):
    return {tower: model.truncating().run({tower: inputs})["embedding"] for tower, inputs in INPUTS.items()}


def bits(model):
    return b"".join(rows.tobytes() for rows in vectors(model).values())


def check(model, name):
    for tower, found in vectors(model).items():
        np.testing.assert_allclose(found, REFERENCES[f"{name}/{tower}"], atol=1e-5, err_msg=tower)


@pytest.mark.parametrize("name", NAMES)
def test_both_towers_and_the_labels_answer_as_transformers_does(name):
    check(model := load_bytes(tiny_file(name)), name)
    assert [spec.name for spec in model.inputs + model.outputs] == ["text", "image", "embedding"]
    assert {"feature-extraction", "image-feature-extraction", "zero-shot-image-classification"} <= {*model.tasks}
    answers = model.predict(pngs(), candidate_labels=LABELS)
    for answer, scores in zip(answers, REFERENCES[f"{name}/scores"], strict=True):
        wanted = [{"label": LABELS[at], "score": pytest.approx(scores[at], abs=1e-4)} for at in np.argsort(-scores)]
        assert answer == wanted
    spelled = [f"This is a photo of {label}." for label in LABELS]
    (best,) = model.predict(pngs()[0], candidate_labels=spelled, hypothesis_template="{}", top_k=1)
    assert best["score"] == answers[0][0]["score"]


@pytest.mark.parametrize("name", ["clip", "siglip"])
def test_an_input_has_the_same_bits_alone_by_a_task_and_on_every_instruction_set(name):
    model = load_bytes(content := tiny_file(name, None))
    assert (model.precision, model.network.batching) == ("int8", "rows")
    for tower, together in vectors(model).items():
        assert np.concatenate([model.predict(one) for one in INPUTS[tower]]).tobytes() == together.tobytes()
        assert cosines(together, REFERENCES[f"{name}/{tower}"]).min() > 0.995
    former, wanted = machine.isa(), bits(model)
    try:
        for isa in machine.available_isas():
            machine.set_isa(isa)
            assert bits(load_bytes(content)) == wanted
    finally:
        machine.set_isa(former)


def test_the_manual(tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs/image-models.md").read_text()
    (_, code, _), *_ = BLOCK.findall(page[page.index("## Photo search") :])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cat.jpg").write_bytes(pngs()[0])
    (tmp_path / "clip.onnx").write_bytes(tiny_file("clip"))
    exec(re.sub(r'hf://[^"]+', "clip.onnx", code), {})
    assert "'label': 'a dog'" in capsys.readouterr().out


def without_defaults(folder, *keys):
    config = json.loads((folder / "config.json").read_text())
    for tower in ("text_config", "vision_config"):
        for key in ("hidden_act", "layer_norm_eps", "max_position_embeddings", "num_channels", "pad_token_id", *keys):
            config[tower].pop(key, None)
    (folder / "config.json").write_text(json.dumps(config))
    processor = json.loads((folder / "processor_config.json").read_text())["image_processor"]
    (folder / "processor_config.json").unlink()
    edit_json(folder / "preprocessor_config.json", **processor)
    return config


def as_openai_published_it(folder):
    """With a wrong id for the end, a second section for a tower, a bare vocabulary, and an old processor."""
    config = without_defaults(folder)
    text = config["text_config"] | {"eos_token_id": 2}
    edit_json(
        folder / "config.json", text_config={"hidden_act": "relu"}, text_config_dict=text, vision_config_dict=None
    )
    old = {"feature_extractor_type": "CLIPFeatureExtractor", "size": 24, "crop_size": 24}
    (folder / "preprocessor_config.json").write_text(json.dumps(old))
    model = json.loads((folder / "tokenizer.json").read_text())["model"]
    (folder / "vocab.json").write_text(json.dumps(model["vocab"]))
    (folder / "merges.txt").write_text("#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in model["merges"]))
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": true, "errors": "replace"}')
    edit_weights(folder, lambda all: all | {"text_model.embeddings.position_ids": np.arange(77)[None]})


def as_an_old_sentence_transformer(folder):
    as_openai_published_it(folder)
    files = list(folder.iterdir())
    (inner := folder / "0_CLIPModel").mkdir()
    for file in files:
        file.rename(inner / file.name)
    module = {"idx": 0, "name": "0", "path": "0_CLIPModel", "type": "sentence_transformers.models.CLIPModel"}
    (folder / "modules.json").write_text(json.dumps([module]))


def as_a_new_sentence_transformer(folder):
    kinds = {"": "base.modules.transformer.Transformer", "1_Normalize": "base.modules.normalize.Normalize"}
    modules = [{"path": path, "type": f"sentence_transformers.{kind}"} for path, kind in kinds.items()]
    (folder / "modules.json").write_text(json.dumps(modules))
    edit_json(folder / "config_sentence_transformers.json", prompts={"query": "", "document": ""})


def as_google_published_it(folder):
    without_defaults(folder)
    edit_json(folder / "config.json", architectures=...)
    edit_json(folder / "tokenizer_config.json", backend=..., add_bos_token=False, add_eos_token=True)


@pytest.mark.parametrize(
    ("name", "spell"),
    [
        ("clip", as_openai_published_it),
        ("clip", as_an_old_sentence_transformer),
        ("clip", as_a_new_sentence_transformer),
        ("siglip", as_google_published_it),
        ("siglip2", as_google_published_it),
        ("siglip2", lambda folder: edit_json(folder / "tokenizer_config.json", tokenizer_class="Siglip2Tokenizer")),
    ],
)
def test_every_spelling_of_a_folder_gives_the_same_model(name, spell, tmp_path):
    spell(folder := copy_of(TOWERS / name, tmp_path))
    check(converted(folder, precision="float32")[0], name)


def test_both_towers_are_one_entry_of_the_cache_and_outlive_its_loss(tmp_path):
    (path := tmp_path / "clip.onnx").write_bytes(tiny_file("clip"))
    onnx.checker.check_model(path)
    cache = PackedCache(tmp_path / "cache")
    first, second = (bytemill.load(path, cache) for _ in range(2))
    (entry,) = (file for file in cache.folder.iterdir() if file.stat().st_size > first.packed_bytes)
    assert second.from_cache and second.packed_bytes == sum(tower.packed_bytes for tower in second.towers)
    wanted = bits(load_bytes(tiny_file("clip")))
    assert bits(second) == wanted
    entry.write_bytes(b"damaged")
    assert bits(first) == bits(second) == wanted


def test_the_report_inspect_and_compare_cover_both_towers(tmp_path):
    (samples := tmp_path / "samples").mkdir()
    (samples / "photo.png").write_bytes(pngs()[0])
    (samples / "texts.txt").write_text("a cat\na dog\n")
    code, out, err = run_command("convert", TOWERS / "clip", path := tmp_path / "clip.onnx", "--samples", samples)
    assert code == 0 and all(words in out for words in ("multimodal embedder in int8", "2 texts", "1 photo")), err
    code, out, err = run_command("compare", TOWERS / "clip", path, "--samples", samples)
    assert code == 0 and "2 texts" in out and "1 photo" in out, err
    code, out, err = run_command("inspect", path, "--profile")
    assert code == 0 and all(words in out for words in ("token limit", "prepared size", "text_model", "vision_model"))


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda model: model.run({"text": ["a"], "image": pngs()}), "either 'text' or 'image'"),
        (lambda model: model.run({}), "either 'text' or 'image'"),
        (lambda model: model.predict("word " * 200), "limit of 77 tokens"),
        (lambda model: model.predict(pngs()[0], "zero-shot-image-classification"), "needs candidate_labels"),
        (lambda model: model.predict("https://example.com/a.jpg", candidate_labels=["a"]), "never fetched"),
    ],
)
def test_a_request_that_cannot_be_answered_is_told_why(ask, message, tmp_path):
    (path := tmp_path / "clip.onnx").write_bytes(tiny_file("clip"))
    with pytest.raises(bytemill.Error, match=message):
        ask(bytemill.load(path))


def more_modules(folder):
    modules = [{"path": "", "type": f"sentence_transformers.models.{kind}"} for kind in ("CLIPModel", "Dense")]
    (folder / "modules.json").write_text(json.dumps(modules))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda folder: edit_json(folder / "config.json", projection_dim=13), "has shape"),
        (lambda folder: edit_weights(folder, lambda all: all | {"vision_model.x": all["logit_scale"]}), "no place"),
        (lambda folder: edit_weights(folder, lambda all: all | {"text_model.x": all["logit_scale"]}), "no place"),
        (lambda folder: (folder / "processor_config.json").unlink(), "no file preprocessor_config.json"),
        (more_modules, "Dense"),
    ],
)
def test_a_folder_that_cannot_be_converted_says_why(change, message, tmp_path):
    change(folder := copy_of(TOWERS / "clip", tmp_path))
    with pytest.raises(UnsupportedModel, match=message):
        converted(folder, precision="float32")


@pytest.mark.parametrize("option", [{"max_tokens": 16}, {"pooling": "mean"}])
def test_an_option_that_would_spoil_the_vectors_is_refused(option):
    with pytest.raises(InvalidArgument, match=next(iter(option)).replace("_", ".")):
        converted(TOWERS / "siglip", **option)
