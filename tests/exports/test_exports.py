"""Models that PyTorch exports, against their own libraries from a file to its answer. They need the extra `export`."""

import io
import itertools
import json

import numpy as np
import pytest
import timm
import torch
import transformers as tf
from PIL import Image

from bytemill import UnsupportedModel
from bytemill.conversion.progress import no_progress
from bytemill.conversion.pytorch.exporting import export_checked
from bytemill.inputs.made_up.pictures import picture
from tests.photos.files import converted, saved
from tests.photos.make_exports import LABELS, NAMES, VIT, detectors, seeded
from tests.text.tiny import TINY as TINY_TEXT

PHOTOS = [Image.open(io.BytesIO(picture(seed, *size))) for seed, size in enumerate([(301, 200), (150, 217)], 1)]
TEXTS = ["a cat", "The quick brown fox jumps over the lazy dog, twice."]


def saved_folder(folder, make, *others):
    model = seeded(make)
    for part in (model, *others):
        part.save_pretrained(folder)
    return model


@pytest.mark.parametrize("name", detectors())
def test_a_detector_agrees_with_transformers_pipeline(name, tmp_path):
    config, processor = detectors()[name]
    theirs = saved_folder(tmp_path, lambda: tf.AutoModelForObjectDetection.from_config(config), processor)
    model, report = converted(tmp_path, precision="float32")
    print(*report.lines(), sep="\n")
    for photo, found in zip(PHOTOS, model.predict(list(map(saved, PHOTOS)), threshold=0.1), strict=True):
        wanted = tf.pipeline("object-detection", theirs, image_processor=processor)(photo, threshold=0.1)
        assert len(found) == len(wanted) > 0
        for one in wanted:
            assert {
                "label": one["label"],
                "score": pytest.approx(one["score"], abs=1e-4),
                "box": pytest.approx(one["box"], abs=1),
            } in found


@pytest.mark.parametrize("name", ["detr", "rt-detr"])
def test_a_detector_is_int16_by_default(name, tmp_path):
    config, processor = detectors()[name]
    saved_folder(tmp_path, lambda: tf.AutoModelForObjectDetection.from_config(config), processor)
    _, report = converted(tmp_path)
    assert (report.kind, report.precision, report.warnings) == ("detector with 4 labels", "int16", [])


SWIN = {"image_size": 32, "embed_dim": 8, "depths": [2, 2], "num_heads": [1, 2], "window_size": 4}
IMAGE_MODELS = {
    "swin": (lambda: tf.SwinForImageClassification(tf.SwinConfig(**SWIN, **LABELS)), "logits"),
    "headless swin": (lambda: tf.SwinModel(tf.SwinConfig(**SWIN)), "pooler_output"),
    "deit": (lambda: tf.DeiTModel(tf.DeiTConfig(**VIT, image_size=32), add_pooling_layer=False), "last_hidden_state"),
    "segformer": (
        lambda: tf.SegformerForSemanticSegmentation(
            tf.SegformerConfig(hidden_sizes=[8] * 4, num_attention_heads=[1] * 4, depths=[1] * 4, decoder_hidden_size=8)
        ),
        "logits",
    ),
}


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_an_image_model_agrees_with_transformers(name, tmp_path):
    (make, output), processor = IMAGE_MODELS[name], tf.ViTImageProcessorPil(size=32)
    if name == "swin":  # a processor that is not known by its name
        processor = tf.MobileViTImageProcessorPil(size={"shortest_edge": 36}, crop_size=32)
    wanted = saved_folder(tmp_path, make, processor)(**processor(PHOTOS, return_tensors="pt"))[output].detach().numpy()
    (found,) = converted(tmp_path, precision="float32")[0].run({"image": list(map(saved, PHOTOS))}).values()
    np.testing.assert_allclose(found, wanted[:, 0] if name == "deit" else wanted, atol=1e-4)


@pytest.mark.parametrize(("architecture", "classes"), [("test_resnet", 4), ("test_vit", 0)])
def test_a_timm_model_agrees_with_timm(architecture, classes, tmp_path):
    theirs = seeded(lambda: timm.create_model(architecture, num_classes=classes))
    timm.models.save_for_hf(theirs, tmp_path, {"label_names": NAMES[:classes]}, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    model, _ = converted(tmp_path, precision="float32")
    (found,) = model.run({"image": list(map(saved, PHOTOS))}).values()
    np.testing.assert_allclose(found, theirs(torch.stack(list(map(transform, PHOTOS)))).detach().numpy(), atol=1e-4)
    assert model.tasks == ("image-classification" if classes else "image-feature-extraction",)


@pytest.mark.parametrize("name", ["AlbertModel", "AlbertForSequenceClassification", "GPT2Model"])
def test_a_text_model_agrees_with_transformers(name, tmp_path):
    tokenizer, kind = tf.AutoTokenizer.from_pretrained(TINY_TEXT / "bert-embedder"), getattr(tf, name)
    config = kind.config_class(**VIT, **LABELS, vocab_size=len(tokenizer), max_position_embeddings=64, eos_token_id=3)
    theirs = saved_folder(tmp_path, lambda: kind(config), tokenizer)
    (found,) = converted(tmp_path, precision="float32")[0].run({"text": TEXTS}).values()
    for text, row in zip(TEXTS, found, strict=True):
        outputs = theirs(**tokenizer(text, return_tensors="pt"))
        wanted = outputs.logits if "logits" in outputs else torch.nn.functional.normalize(outputs[0].mean(dim=1))
        np.testing.assert_allclose(row, wanted[0].detach().numpy(), atol=1e-4)
    assert converted(tmp_path)[1].precision == ("int16" if "For" in name else "int8")


def test_what_would_give_wrong_answers_or_run_code_is_refused(tmp_path):
    saved_folder(tmp_path, IMAGE_MODELS["headless swin"][0], tf.ViTImageProcessorPil(size=32))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((tmp_path / "config.json").read_text())
    for change, message in [
        ({"architectures": ["SwinForImageClassification"]}, "no tensor 'classifier"),
        ({"architectures": ["pipeline"]}, "has no model 'pipeline'"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "own code is never run"),
        ({"backbone": "someone/else"}, "takes its backbone from"),
    ]:
        (tmp_path / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(UnsupportedModel, match=message):
            converted(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(config))
    tf.EfficientNetImageProcessorPil(size=32).save_pretrained(tmp_path)  # it normalizes twice
    with pytest.raises(UnsupportedModel, match="prepares images in a way that is not supported"):
        converted(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore")
def test_a_size_that_tracing_froze_is_caught():
    class Averaging(torch.nn.Module):
        def forward(self, x, return_dict):
            return {"y": x.sum(dim=1) / len(x[0])}

    class Drifting(torch.nn.Module):
        def forward(self, x, return_dict):
            return {"y": x * next(numbers)}

    numbers, samples = itertools.count(2), [{"x": np.ones((1, size), np.float32)} for size in (4, 6)]
    proto, _ = export_checked(Averaging(), ["y"], samples, {"x": {1: "size"}}, no_progress)
    assert converted(proto)[0].run({"x": np.ones((1, 9), np.float32)})["y"] == 1
    with pytest.raises(UnsupportedModel, match=r"By tracing: y is off by .* \[1, 4\]. By torch.export: y is off"):
        export_checked(Drifting(), ["y"], samples, {"x": {1: "size"}}, no_progress)
