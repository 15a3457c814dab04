"""Processor files as models publish them, whose results in transformers are stored as digests."""

import hashlib
from pathlib import Path

import numpy as np

REFERENCES = Path(__file__).parent / "references"


def named(name, **settings):
    return {"image_processor_type": f"{name}ImageProcessor", **settings}


# Each class with no settings, which tests its defaults, and then each setting.
CLASSES = "Beit Bit CLIP ConditionalDetr ConvNext DeformableDetr DeiT Detr MobileNetV1 MobileNetV2 RTDetr Segformer Siglip ViT Yolos"  # fmt: skip  # noqa: E501
PROCESSORS = {name: named(name) for name in CLASSES.split()} | {
    "old resnet": {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 32, "crop_pct": 0.875, "resample": 3},
    "crop_pct": named("ConvNext", size={"shortest_edge": 40}, crop_pct=0.9, image_mean=[0.1, 0.2, 0.3]),
    "oblong": named("ViT", size={"height": 24, "width": 56}, image_std=[0.2, 0.3, 0.4]),
    "bytes": named("ViT", size=20, do_rescale=False, do_normalize=False),
    "rescaled": named("ViT", size=20, rescale_factor=1 / 127.5, image_mean=[1, 1, 1], image_std=[1, 1, 1]),
    "crop past the edges": named("Bit", size={"shortest_edge": 20}, crop_size={"height": 31, "width": 40}),
    "only a crop": named("CLIP", do_resize=False, crop_size=30),
    "both edges": named("Detr", size={"shortest_edge": 40, "longest_edge": 70}),
    "old detr": {"feature_extractor_type": "DetrFeatureExtractor", "size": 40, "max_size": 90},
    "letterbox": named(
        "Detr", size={"max_height": 48, "max_width": 64}, do_pad=True, pad_size={"height": 48, "width": 64}
    ),
    **{f"filter {number}": named("ViT", size={"height": 45, "width": 37}, resample=number) for number in range(6)},
}

# The `pretrained_cfg` in timm's config.json.
TIMM = {
    "defaults": {"input_size": [3, 24, 24]},
    "center": {"input_size": [3, 32, 32], "crop_pct": 0.95, "interpolation": "bilinear", "test_crop_pct": 1.0},
    "oblong": {"input_size": [3, 21, 40], "crop_pct": 0.9, "mean": [0.5] * 3, "std": [0.2, 0.3, 0.4]},
    "squash": {"input_size": [3, 21, 32], "crop_pct": 0.875, "crop_mode": "squash"},
    "border": {"input_size": [3, 32, 32], "crop_pct": 0.9, "crop_mode": "border"},
}


def digest(pixels):
    pixels = pixels.astype(np.float32, casting="safe")  # transformers leaves bytes as they are
    return f"{pixels.shape} {hashlib.sha256(pixels.tobytes()).hexdigest()[:16]}"


def images_for(name, images):
    """The defaults make large tensors, so they get two images."""
    return images[:2] if len(PROCESSORS[name]) == 1 else images
