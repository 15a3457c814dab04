"""ResNet, ViT and DINOv2 from Hugging Face folders, against transformers."""

import numpy as np
import pytest

import bytemill
from bytemill import InvalidArgument, UnsupportedModel
from bytemill.binding import machine
from bytemill.runtime import PackedCache
from tests.command_line import run_command
from tests.photos.files import TINY, converted, pngs, tiny_model
from tests.text.tiny import converted_bytes, copy_of, edit_json, edit_weights, load_bytes

REFERENCES = dict(np.load(TINY / "references.npz"))


def answers(model, files=None):
    (output,) = model.run({"image": files or pngs()}).values()
    return output


def error_of(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for index, file in enumerate(pngs()):
        (tmp_path / f"photos/{index}.png").write_bytes(file)
    return tmp_path / "photos"


@pytest.mark.parametrize("name", REFERENCES)
def test_a_folder_answers_as_transformers_does(name):
    model = tiny_model(name)
    assert [spec.name for spec in model.outputs] == ["embedding" if "headless" in name else "logits"]
    assert (model.inputs, model.batching) == ((("image", object, (-1,)),), "rows")
    assert error_of(together := answers(model), REFERENCES[name]) < 1e-5
    assert np.concatenate([answers(model, [file]) for file in pngs()]).tobytes() == together.tobytes()


@pytest.mark.parametrize(("precision", "most"), [("float16", 2e-3), ("int16", 1e-3), ("int8", 0.06)])
@pytest.mark.parametrize("name", ["resnet", "vit", "dinov2-gated"])
def test_the_report_tells_the_true_error_of_a_narrowed_model(name, precision, most, photos):
    model, report = converted(TINY / name, precision=precision, samples=photos)
    error = error_of(answers(model), REFERENCES[name])
    assert 1e-6 < error < most
    assert report.comparison.outputs[0].relative == pytest.approx(error, rel=0.02)
    assert (report.comparison.samples, report.precision, model.image_settings.precision) == (
        "5 photos",
        precision,
        precision,
    )
    assert report.comparison.second.file_bytes == report.file_bytes
    assert model.labels.names[2] == "café au lait"


def test_a_classifier_is_int16_by_default_and_an_embedder_int8_if_it_can_be(photos, tmp_path):
    code, out, _ = run_command("convert", TINY / "vit", tmp_path / "model.onnx")
    assert code == 0 and "in int16" in out and "on 8 generated pictures" in out and "int16 is the default" in out
    found = {name: converted(TINY / name)[0].precision for name in ("resnet", "resnet-headless", "vit-headless")}
    assert found == {"resnet": "int16", "resnet-headless": "int16", "vit-headless": "int8"}
    assert converted(TINY / "resnet-headless", samples=photos)[1].precision == "int8"
    with pytest.raises(InvalidArgument, match="needs --samples"):
        converted(TINY / "resnet", precision="int8")


@pytest.mark.parametrize("name", ["resnet", "vit", "dinov2-headless"])
def test_the_file_and_its_answers_are_the_same_on_every_instruction_set(name):
    former, results = machine.isa(), set()
    try:
        for isa in machine.available_isas():
            machine.set_isa(isa)
            content = converted_bytes(TINY / name)
            results.add((content, answers(load_bytes(content)).tobytes()))
    finally:
        machine.set_isa(former)
    assert len(results) == 1


def test_a_folder_loads_through_the_cache_until_its_processor_changes(tmp_path):
    folder, cache = copy_of(TINY / "resnet", tmp_path), PackedCache(tmp_path / "cache")
    first, second = (bytemill.load(folder, cache) for _ in range(2))
    assert (first.from_cache, second.from_cache, second.labels) == (False, True, first.labels)
    assert answers(second).tobytes() == answers(converted(folder, precision="int16")[0]).tobytes()
    edit_json(folder / "preprocessor_config.json", resample=2)
    assert answers(bytemill.load(folder, cache)).tobytes() != answers(second).tobytes()


def test_the_options_overrule_the_folder():
    model, _ = converted(TINY / "resnet", labels=list("abcde"), preprocess={"size": 48})
    assert (model.labels.names, model.image_settings.fixed_size) == (tuple("abcde"), (48, 48))
    with pytest.raises(InvalidArgument, match="2 labels are given, and the model has 5"):
        converted(TINY / "resnet", labels=["a", "b"])
    with pytest.raises(InvalidArgument, match="--max-tokens is for text models"):
        converted(TINY / "resnet", max_tokens=4)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("vit", lambda folder: (folder / "preprocessor_config.json").unlink(), "no file preprocessor_config.json"),
        ("vit", lambda folder: edit_json(folder / "preprocessor_config.json", size=64), "image_size"),
        ("vit", lambda folder: edit_json(folder / "config.json", num_hidden_layers=10**9), "no tensor"),
        ("vit", lambda folder: edit_json(folder / "config.json", num_hidden_layers=1), "has no place"),
        ("vit", lambda folder: edit_json(folder / "config.json", architectures=["ViTForMaskedImageModeling"]), "head"),
        (
            "dinov2-headless",
            lambda folder: edit_json(folder / "preprocessor_config.json", do_center_crop=False),
            "every image to one size",
        ),
        ("resnet", lambda folder: edit_json(folder / "config.json", depths=[2]), "as long as hidden_sizes"),
        ("resnet", lambda folder: edit_json(folder / "config.json", num_channels=4), "1 or 3"),
        (
            "resnet",
            lambda folder: edit_weights(folder, lambda all: {k: -x for k, x in all.items() if x.ndim}),
            "variance",
        ),
    ],
)
def test_a_folder_that_cannot_be_converted_says_why(name, change, message, tmp_path):
    change(folder := copy_of(TINY / name, tmp_path))
    with pytest.raises(UnsupportedModel, match=message):
        converted(folder)
