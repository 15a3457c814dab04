"""Photos prepared with Pillow and NumPy, as each model's processor says. Every photo is decoded at full size."""

import io

import numpy as np
from PIL import Image, ImageOps

EDGE, CROP = 256, 224
DETR_EDGE, DETR_LONGEST = 800, 1333
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406], np.float32), np.array([0.229, 0.224, 0.225], np.float32)


def decoded(file: bytes) -> Image.Image:
    """It makes no copy that it can do without."""
    photo = Image.open(io.BytesIO(file))
    ImageOps.exif_transpose(photo, in_place=True)
    return photo if photo.mode == "RGB" else photo.convert("RGB")


def centre(photo: Image.Image) -> np.ndarray:
    """For ResNet-50 and DINOv2."""
    width, height = (EDGE * side // min(photo.size) for side in photo.size)
    left, top = (width - CROP) // 2, (height - CROP) // 2
    return normalized(
        photo.resize((width, height), Image.Resampling.BICUBIC).crop((left, top, left + CROP, top + CROP))
    )


def whole(photo: Image.Image) -> np.ndarray:
    """For DETR."""
    edge = min(DETR_EDGE, DETR_LONGEST * min(photo.size) // max(photo.size))
    width, height = (edge * side // min(photo.size) for side in photo.size)
    return normalized(photo.resize((width, height), Image.Resampling.BILINEAR))


def normalized(photo: Image.Image) -> np.ndarray:
    return ((np.asarray(photo, np.float32) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None]
