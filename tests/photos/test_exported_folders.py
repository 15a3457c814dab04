"""Image folders whose architecture is not implemented, and the preparations that come with such models."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image

import bytemill
from bytemill import UnsupportedModel
from bytemill.runtime import PackedCache
from bytemill.serving.repository.hugging_face import settings_file
from tests.graph.onnx_files import load, model_of
from tests.photos.files import converted, echo, images, noise, pixels_of, pngs, saved, small_network
from tests.photos.processors import REFERENCES, TIMM, digest, named
from tests.photos.test_detection import giving

NAMES = ["ant", "bee", "cat", "dog", "eel"]
CLASSIFIER = {"model_type": "swin", "architectures": ["SwinForImageClassification"], "id2label": dict(enumerate(NAMES))}
PROCESSOR = named("ViT", size=16)
TIMM_CONFIG = {"architecture": "resnet18", "num_classes": 5, "pretrained_cfg": {"input_size": [3, 16, 16]}}


def folder_with(folder, config, network=None, processor=None):
    (folder / "onnx").mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    if network:
        onnx.save(network, folder / "onnx/model.onnx")
    if processor:
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


@pytest.mark.parametrize("name", TIMM)
def test_the_pixels_have_the_bits_that_timm_gives(name):
    model = echo({"architecture": "resnet18", "pretrained_cfg": TIMM[name]})
    wanted = json.loads((REFERENCES / "timm.json").read_text())[name]
    assert [digest(model.run({"image": [saved(image)]})["y"]) for image in images()] == wanted


def test_size_divisor_resizes_each_side_to_its_nearest_multiple():
    model = echo({"size_divisor": 32, "do_rescale": False})
    for size, wanted in [((97, 64), (96, 64)), ((50, 131), (64, 128)), ((9, 80), (32, 64))]:
        image = noise(*size)
        assert (
            abs(pixels_of(model, saved(image)) - np.asarray(image.resize(wanted, Image.Resampling.BILINEAR))).max() <= 1
        )
    fitted = echo({"size": {"max_height": 100, "max_width": 100}, "size_divisor": 32})
    assert pixels_of(fitted, saved(noise(200, 95))).shape == (32, 96, 3)
    with pytest.raises(UnsupportedModel, match="size_divisor"):  # transformers would pay it no heed
        echo(named("ViT", size_divisor=32))


def test_a_letterbox_is_grey_around_the_two_nearest_pixels():
    image = noise(128, 68)
    found = pixels_of(echo({"size": 32, "letterbox": True, "do_rescale": False}), saved(image))
    middles = np.asarray(image, np.float32).reshape(17, 4, 32, 4, 3)[:, 1:3, :, 1:3].mean(axis=(1, 3))
    assert abs(found[7:24] - middles).max() <= 1
    assert (found[:7] == 114).all() and (found[24:] == 114).all()


@pytest.mark.parametrize("model_type", ["swin", "vit"])  # the second is implemented, but the folder has no weights
def test_a_classifier_serves_from_its_export(model_type, tmp_path):
    folder = folder_with(tmp_path / "model", CLASSIFIER | {"model_type": model_type}, small_network(), PROCESSOR)
    model = bytemill.load(folder, PackedCache(tmp_path / "cache"))
    scores = load(small_network()).run({"x": echo(PROCESSOR).run({"image": pngs()})["y"]})["scores"]
    assert [row[0]["label"] for row in model.predict(pngs())] == [NAMES[index] for index in scores.argmax(axis=1)]
    assert model.run({"image": pngs()})["scores"].tobytes() == scores.tobytes()
    assert model.precision == "float32" and settings_file(folder)


def test_timms_folder_names_its_classes_or_has_none(tmp_path):
    names = {"label_names": [f"n{index}" for index in range(5)], "label_descriptions": {"n1": "bee"}}
    model, _ = converted(folder := folder_with(tmp_path / "labels", TIMM_CONFIG | names, small_network()))
    assert model.labels.names == ("n0", "bee", "n2", "n3", "n4") and settings_file(folder)
    assert converted(small_network(), preprocess=folder)[0].image_settings.crop == (16, 16)
    model, _ = converted(folder_with(tmp_path / "none", TIMM_CONFIG | {"num_classes": 0}, small_network()))
    assert model.tasks == ("image-feature-extraction",) and model.predict(pngs()).shape == (5, 5)


@pytest.mark.parametrize(("model_type", "embeds"), [("deit", True), ("segformer", False)])
def test_only_a_known_class_token_is_taken_for_the_embedding(model_type, embeds, tmp_path):
    network = model_of(
        "(float[n,3,16,16] x) => (float[n,3,256] last_hidden_state) { last_hidden_state = Reshape(x, shape) }",
        shape=np.array([0, 3, 256]),
    )
    model, _ = converted(folder_with(tmp_path, {"model_type": model_type}, network, PROCESSOR))
    tokens = echo(PROCESSOR).run({"image": pngs()})["y"].reshape(5, 3, 256)
    ((name, found),) = model.run({"image": pngs()}).items()
    assert name == ("embedding" if embeds else "last_hidden_state")
    assert np.array_equal(found, tokens[:, 0] if embeds else tokens)


def test_a_detector_whose_processor_is_not_named_goes_by_its_type(tmp_path):
    config = CLASSIFIER | {"model_type": "detr", "architectures": ["DetrForObjectDetection"]}
    network = giving(pixels="1,3,h,w", logits=np.eye(6)[[2, 5]] * 9, pred_boxes=np.full((2, 4), 0.5))
    model, _ = converted(folder_with(tmp_path, config, network, {"size": 32, "image_mean": 0.5}))
    (found,) = model.predict(saved(noise(80, 40)))
    assert (found["label"], found["box"]) == ("cat", {"xmin": 20, "ymin": 10, "xmax": 60, "ymax": 30})


@pytest.mark.parametrize("config", [CLASSIFIER, TIMM_CONFIG, {"model_type": "squeezebert"}])
def test_without_the_extra_the_refusal_says_how_to_get_it(config, tmp_path, monkeypatch):
    monkeypatch.setattr("bytemill.conversion.sources.exports.find_spec", lambda _: None)
    with pytest.raises(UnsupportedModel, match=r"onnx/model\.onnx.*pip install '\.\[export\]'"):
        converted(folder_with(tmp_path / "plain", config))
    with pytest.raises(UnsupportedModel) as refusal:
        converted(folder_with(tmp_path / "code", config | {"auto_map": {"AutoModel": "own.Model"}}))
    assert "export]" not in str(refusal.value)
