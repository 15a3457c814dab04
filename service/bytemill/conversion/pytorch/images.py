"""An image model's export, and what only the libraries know of it: timm's labels, and an unusual processor."""

import inspect
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
import transformers
from PIL import Image

from bytemill.conversion.progress import Progress
from bytemill.conversion.pytorch.exporting import export_checked
from bytemill.conversion.pytorch.loading import SAFELY, load_model, opened
from bytemill.conversion.sources.class_names import numbered_labels
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.exports import ExportedImageFolder
from bytemill.conversion.sources.model_config import class_name
from bytemill.conversion.sources.preprocessing import (
    PROCESSOR_FILE,
    folder_processor,
    image_settings,
    is_known_processor,
    is_timm,
    usual_settings,
)
from bytemill.errors import UnsupportedModel
from bytemill.inputs.image_settings import DEFAULT_MAX_PIXELS, ImageSettings
from bytemill.inputs.images import ImageFrontEnd
from bytemill.inputs.made_up.pictures import picture
from bytemill.tasks.object_detection import DETR_OUTPUTS
from bytemill.tensors import Array, TensorSpec

_PIXELS, _MASK = "pixel_values", "pixel_mask"
_PICTURE_SIZES = (640, 480), (333, 500)  # lying and standing, and with an odd side
_OUTPUTS = {"image classifier": ("logits",), "detector": DETR_OUTPUTS}
_MOST_PIXEL_ERROR = 1e-4


class ImageExport(NamedTuple):
    proto: onnx.ModelProto
    processor: Config
    labels: list[str]
    note: str


def export_image_model(found: ExportedImageFolder, given: Config | None, progress: Progress) -> ImageExport:
    """A preparation that the user has `given` takes the place of the folder's."""
    config, labels = found.config, found.labels
    with opened(found.folder, config, found.files) as path:
        name = "AutoModelForImageClassification" if is_timm(config) and labels else class_name(config)
        model, has_pooler = load_model(path, "AutoModel" if name == "Model" else name)
        channels = _channels(model.config)
        pixels = [TensorSpec(_PIXELS, np.dtype(np.float32), (-1, channels, -1, -1))]
        processor = given or _processor(found, path, pixels)
        settings = image_settings(processor, pixels)
        samples = [_feeds(settings, size) for size in _PICTURE_SIZES]
        if not (settings.pad_to and _MASK in inspect.signature(model.forward).parameters):
            samples = [{_PIXELS: feeds[_PIXELS]} for feeds in samples]
        if settings.fixed_size:
            samples[0] = {name: np.concatenate([feeds[name] for feeds in samples]) for name in samples[0]}
        # Images of free sizes seldom have the same one, so they run one at a time.
        free = {
            name: {0: "images"} if settings.fixed_size else {x.ndim - 2: "height", x.ndim - 1: "width"}
            for name, x in samples[0].items()
        }
        outputs = _OUTPUTS.get(found.kind) or _tensor_outputs(model, samples[1], has_pooler)
        proto, note = export_checked(model, outputs, samples, free, progress)
    if is_timm(config) and labels == numbered_labels(len(labels)):
        labels = [model.config.id2label[index] for index in range(len(labels))]
    return ImageExport(proto, processor, labels, note)


def _channels(config: Any) -> int:
    shape = getattr(config, "pretrained_cfg", {}).get("input_size")
    return int(shape[0] if shape else getattr(config, "num_channels", 3))


def _tensor_outputs(model: Any, feeds: dict[str, Array], has_pooler: bool) -> list[str]:
    results = model(**{name: torch.tensor(x) for name, x in feeds.items()}, return_dict=True)
    return [name for name, y in results.items() if torch.is_tensor(y) and (has_pooler or name != "pooler_output")]


def _feeds(settings: ImageSettings, size: tuple[int, int]) -> dict[str, Array]:
    front_end = ImageFrontEnd(settings)
    layout = front_end.lay_out(picture(0, *size), "a picture", DEFAULT_MAX_PIXELS)
    pixels, mask = (
        np.empty((1, settings.channel_count, *layout.size), np.float32),
        np.zeros((1, *layout.size), np.int64),
    )
    front_end.prepare(layout, pixels[0])
    mask[:, : layout.cropped[0], : layout.cropped[1]] = 1
    return {_PIXELS: pixels, _MASK: mask}


def _processor(found: ExportedImageFolder, path: Path, pixels: Sequence[TensorSpec]) -> Config:
    """A processor that is not known is taken if its usual settings alone give the pixels that it does."""
    folder, config = found.folder, found.config
    if is_timm(config) or not folder.has(PROCESSOR_FILE) or is_known_processor(folder.config(PROCESSOR_FILE), config):
        return folder_processor(folder, config)
    theirs = transformers.AutoImageProcessor.from_pretrained(path, backend="pil", **SAFELY)
    usual = usual_settings(Config(PROCESSOR_FILE, json.loads(theirs.to_json_string())))
    for size in _PICTURE_SIZES:
        wanted = theirs(Image.open(io.BytesIO(picture(0, *size))), return_tensors="np")[_PIXELS]
        ours = _feeds(image_settings(usual, pixels), size)[_PIXELS]
        if ours.shape != wanted.shape or abs(ours - wanted).max() > _MOST_PIXEL_ERROR * abs(wanted).max():
            raise UnsupportedModel(
                f"{type(theirs).__name__} prepares images in a way that is not supported; "
                "describe one to `bytemill convert --preprocess`"
            )
    return usual
