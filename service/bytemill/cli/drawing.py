"""Draws a detector's boxes on its photo."""

import colorsys
import sys
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from bytemill.errors import InvalidArgument
from bytemill.inputs.image_decoding import decode, read_header

TASK = "object-detection"

_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")


def check_drawing(path: Path, images: int, task: str | None) -> None:
    if images != 1 or task not in (None, TASK):
        raise InvalidArgument("--draw is for one image, and a detector's boxes")
    if path.suffix.lower() not in _SUFFIXES:
        raise InvalidArgument(f"--draw is {path}, but must end in one of {', '.join(_SUFFIXES)}")


def draw_boxes(file: bytes, detections: Sequence[Mapping[str, Any]], path: Path) -> None:
    """The photo is read as the server reads it, so it is upright. A label has the same colour in every photo."""
    pixels = decode(read_header(file, "the image", sys.maxsize), reduction=1, grey=False).data
    photo = Image.frombytes("RGB", pixels.shape[1::-1], pixels.tobytes(), "raw", "RGBX")
    line = max(round(max(photo.size) / 400), 1)
    pen, font = ImageDraw.Draw(photo), ImageFont.load_default(max(max(photo.size) // 45, 11))
    captions = []
    for found in reversed(detections):  # the best go on top
        hue = zlib.crc32(found["label"].encode()) % 360 / 360
        colour = tuple(round(255 * share) for share in colorsys.hsv_to_rgb(hue, 0.65, 1))
        (left, right), (top, bottom) = (
            sorted(min(max(found["box"][axis + end], 0), size - 1) for end in ("min", "max"))
            for axis, size in zip("xy", photo.size, strict=True)
        )
        pen.rectangle((left, top, right, bottom), outline=colour, width=line)
        captions.append((f"{found['label']} {found['score']:.2f}", left, top, colour))
    for text, left, top, colour in captions:
        width, height = (side + 2 * line for side in pen.textbbox((0, 0), text, font)[2:])
        x, y = max(min(left, photo.width - width), 0), top - height if top >= height else top
        pen.rectangle((x, y, x + width, y + height), fill=colour)
        pen.text((x + line, y), text, "black", font)
    photo.save(path, quality=90)
