"""Writes the tiny image models, and what transformers gives for them and for the processors.

    python -m tests.photos.make_references tiny         tiny_models/, with references.npz and processors.json in it
    python -m tests.photos.make_references published    ../published/image_references.npz

Run it in an environment with transformers, torch and scikit-image. The tests need only what it writes.
"""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
import transformers as tf

from tests.photos.files import TINY, images
from tests.photos.processors import PROCESSORS, digest, images_for

SMALL_RESNET = {"embedding_size": 8, "hidden_sizes": [16, 24], "depths": [2, 1]}
SMALL_VIT = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
LABELS = {"id2label": dict(enumerate(["cat", "dog", "café au lait", "fox, red", "owl"]))}


def processor_of(settings):
    """The variant that resizes with Pillow. The other needs torchvision, and differs from it by a rounding."""
    name = settings.get("image_processor_type") or settings["feature_extractor_type"]
    cls = getattr(tf, re.sub("(ImageProcessor|FeatureExtractor)$", "ImageProcessorPil", name))
    return cls.from_dict(dict(settings))


def outputs(model, processor, photos):
    with torch.no_grad():
        result = model.eval()(processor(photos, return_tensors="pt")["pixel_values"])
    if "logits" in result:
        return result.logits.numpy()
    is_vit = model.config.model_type == "vit"
    return (result.last_hidden_state[:, 0] if is_vit else result.pooler_output.flatten(1)).numpy()


def save(name, cls, processor, **settings):
    """Every weight is random, the normalizations' too."""
    torch.manual_seed(0)
    model = cls(cls.config_class(**settings))
    for key, values in model.state_dict().items():
        if values.is_floating_point():
            is_gain = key.endswith(("running_var", "lambda1")) or ("norm" in key and key.endswith("weight"))
            values.normal_(float(is_gain), 0.15)
    model.save_pretrained(TINY / name)
    processor.save_pretrained(TINY / name)
    return outputs(model, processor, images())


def make_tiny():
    shutil.rmtree(TINY, ignore_errors=True)
    cropping, stretching = tf.ConvNextImageProcessorPil(size={"shortest_edge": 32}), tf.ViTImageProcessorPil
    classifier, headless = tf.ResNetForImageClassification, tf.ResNetModel
    basic = {"layer_type": "basic", "downsample_in_first_stage": True, "hidden_act": "gelu"}
    oblong = {"image_size": [16, 24], "patch_size": [4, 8], "qkv_bias": False, "hidden_act": "relu"}
    # Its positions are stored for 5 x 5 patches. One processor gives it 3 x 4 and a remainder, and the other 7 x 7.
    dinov2 = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 70}
    smaller = tf.BitImageProcessorPil(size={"shortest_edge": 64}, crop_size={"height": 42, "width": 60})
    larger = tf.BitImageProcessorPil(size={"shortest_edge": 100}, crop_size=98)
    references = {
        "dinov2-headless": save("dinov2-headless", tf.Dinov2Model, smaller, **dinov2),
        "dinov2-gated": save(
            "dinov2-gated", tf.Dinov2ForImageClassification, larger, **dinov2, **LABELS, use_swiglu_ffn=True
        ),
        "resnet": save("resnet", classifier, cropping, **SMALL_RESNET, **LABELS),
        "resnet-basic": save("resnet-basic", classifier, cropping, **SMALL_RESNET, **basic, num_labels=3),
        "resnet-headless": save("resnet-headless", headless, cropping, **SMALL_RESNET, downsample_in_bottleneck=True),
        "vit": save(
            "vit", tf.ViTForImageClassification, stretching(size=32), **SMALL_VIT, **LABELS, image_size=32, patch_size=8
        ),
        "vit-headless": save("vit-headless", tf.ViTModel, stretching(size=[16, 24]), **SMALL_VIT, **oblong),
    }
    np.savez(TINY / "references.npz", **references)
    digests = {
        name: [
            digest(processor_of(settings)(image, return_tensors="np")["pixel_values"])
            for image in images_for(name, images())
        ]
        for name, settings in PROCESSORS.items()
    }
    (TINY / "processors.json").write_text(json.dumps(digests, indent=1) + "\n")


def make_published():
    from tests.published.image_models import EMBEDDERS, NAMED_PHOTOS, PUBLISHED, photo

    references = {}
    for name, processor in (PUBLISHED | EMBEDDERS).items():
        model = (tf.AutoModel if name in EMBEDDERS else tf.AutoModelForImageClassification).from_pretrained(name)
        prepare = getattr(tf, f"{processor}ImageProcessorPil").from_pretrained(name)
        references[name.split("/")[1]] = outputs(model, prepare, [photo(one) for one in NAMED_PHOTOS])
    np.savez(Path(__file__).parents[1] / "published/image_references.npz", **references)


if __name__ == "__main__":
    {"tiny": make_tiny, "published": make_published}[sys.argv[1]]()
