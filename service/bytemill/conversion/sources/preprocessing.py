"""Reads a `preprocessor_config.json` as the transformers library would, and timm's `config.json` as timm would."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.folder import Folder
from bytemill.conversion.sources.user_files import read_json
from bytemill.errors import UnsupportedModel
from bytemill.inputs.image_settings import BoxLayout, Filter, ImageSettings
from bytemill.tensors import TensorSpec

PROCESSOR_FILE = "preprocessor_config.json"

_FILTERS: tuple[Filter, ...] = get_args(Filter)
_HALVES = {"do_normalize": True, "image_mean": 0.5, "image_std": 0.5}
_IMAGENET = {"do_normalize": True, "image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_CLIP = {
    "do_normalize": True,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
_CROPPED = {"do_center_crop": True, "crop_size": 224, "default_to_square": False}
_DETR = _IMAGENET | {"size": 800, "max_size": 1333, "default_to_square": False, "do_pad": True}

# By how a processor's class name starts, in lower case: the settings that it assumes where the file has none.
_PROCESSORS: dict[str, dict[str, Any]] = {
    "beit": _HALVES | {"size": 224, "resample": 3, "crop_size": 224},
    "bit": _CLIP | _CROPPED | {"size": 224, "resample": 3},
    "clip": _CLIP | _CROPPED | {"size": 224, "resample": 3},
    "conditionaldetr": _DETR,
    "convnext": _HALVES | {"size": 384, "resample": 3, "crop_pct": 0.875},
    "deformabledetr": _DETR,
    "deit": _HALVES | {"size": 256, "resample": 3, "do_center_crop": True, "crop_size": 224},
    "detr": _DETR,
    "mobilenetv1": _HALVES | _CROPPED | {"size": 256},
    "mobilenetv2": _HALVES | _CROPPED | {"size": 256},
    "rtdetr": _IMAGENET | {"size": 640, "do_normalize": False},
    "segformer": _IMAGENET | {"size": 512},
    "siglip": _HALVES | {"size": {"height": 224, "width": 224}, "resample": 3, "default_to_square": False},
    "vit": _HALVES | {"size": 224},
    "yolos": _DETR,
}
# In transformers it is a detector's processor that reads its outputs.
_BOX_LAYOUTS: dict[str, BoxLayout] = {
    "conditionaldetr": "deformable-detr",
    "deformabledetr": "deformable-detr",
    "detr": "detr",
    "rtdetr": "rt-detr",
    "yolos": "detr",
}
_CLASS_KEYS = ("image_processor_type", "feature_extractor_type")
_CLASS_ENDING = re.compile(r"(ImageProcessor|FeatureExtractor)(Fast|Pil)?$")
_KEYS = (
    *_CLASS_KEYS,
    *("do_resize", "size", "max_size", "default_to_square", "resample", "crop_pct", "do_center_crop", "crop_size"),
    *("do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std"),
    *("do_pad", "pad_size", "do_flip_channel_order"),
    # These concern training data or the library itself. Images are always converted to RGB here.
    *("do_convert_rgb", "do_reduce_labels", "reduce_labels", "do_convert_annotations", "format", "return_tensors"),
    *("processor_class", "_processor_class", "_valid_processor_keys", "data_format", "input_data_format", "device"),
    *("disable_grouping", "return_segmentation_masks"),
)
_OWN_KEYS = ("size_divisor", "letterbox")  # for a file that names no processor
_LETTERBOX_GREY = 114
_WHOLE_IMAGE_FROM = 384  # from this size on, ConvNeXt's processor stretches an image instead of cropping it


def read_processor(path: Path) -> Config:
    """A processor's file, or the one in a folder."""
    if path.is_dir():
        is_timms = (path / "config.json").exists() and not (path / PROCESSOR_FILE).exists()
        path /= "config.json" if is_timms else PROCESSOR_FILE
    return Config(path.name, read_json(path))


def is_timm(config: Config) -> bool:
    """Whether it is timm's config.json. The older ones have their settings at the top."""
    return "architecture" in config and ("pretrained_cfg" in config or "input_size" in config)


def folder_processor(folder: Folder, model: Config) -> Config:
    """The preparation of an exported model, whose config.json is `model`."""
    if is_timm(model):
        return model
    if not folder.has(PROCESSOR_FILE):
        raise UnsupportedModel(f"the model has no file {PROCESSOR_FILE}; give one to `bytemill convert --preprocess`")
    config = folder.config(PROCESSOR_FILE)
    if any(key in config for key in _CLASS_KEYS):
        return config
    if not is_known_processor(config, model):
        raise UnsupportedModel(f"{PROCESSOR_FILE} names no processor; give one to `bytemill convert --preprocess`")
    return Config(config.file, config.values | {_CLASS_KEYS[0]: _processor_name(config, model)})


def is_known_processor(config: Config, model: Config) -> bool:
    return _processor_name(config, model) in _PROCESSORS


def usual_settings(config: Config) -> Config:
    """Without the processor's name, and the settings that only it has. A step that is not switched on is off."""
    steps = dict.fromkeys((key for key in _KEYS if key.startswith("do_")), False)
    return Config(
        config.file, steps | {key: config.values[key] for key in {*config.values} & {*_KEYS} - {*_CLASS_KEYS}}
    )


def box_layout(config: Config, model: Config | None = None) -> BoxLayout | None:
    """How the processor reads a detector's outputs, if it is a detector's."""
    return _BOX_LAYOUTS.get(_processor_name(config, model))


def image_settings(given: Config, inputs: Sequence[TensorSpec], processor: str | None = None) -> ImageSettings:
    """The settings for a network with these inputs. `processor` applies if the file names none."""
    pixels = _pixel_input(inputs)
    channels_last = pixels.shape[1] not in (1, 3) and pixels.shape[3] in (1, 3)
    channels, *size = (pixels.shape[axis] for axis in ((3, 1, 2) if channels_last else (1, 2, 3)))
    count = 1 if channels == 1 else 3
    if is_timm(given):
        fields = _timm_fields(given.section("pretrained_cfg") if "pretrained_cfg" in given else given, count)
    else:
        processor = _processor_in(given) or processor
        given.refuse_others(_KEYS if processor else (*_KEYS, *_OWN_KEYS))
        defaults = _PROCESSORS[processor] if processor else _implied_by(given, size, pixels)
        fields = _processor_fields(Config(given.file, defaults | given.values), count, processor)
    mask = next((spec.name for spec in inputs if spec.name == "pixel_mask"), None)
    try:
        return ImageSettings(
            **fields, input=pixels.name, mask_input=mask, channels_last=channels_last, reduced_decoding=False
        )
    except ValidationError as error:
        first = error.errors()[0]
        raise UnsupportedModel(f"{given.file} gives an impossible {first['loc'][0]}: {first['msg']}") from None


def _processor_fields(config: Config, count: int, processor: str | None) -> dict[str, Any]:
    normalizes = config.get("do_normalize", False)
    fields: dict[str, Any] = {
        "channels": "grey" if count == 1 else "bgr" if config.get("do_flip_channel_order", False) else "rgb",
        "filter": _filter_in(config),
        "scale": config.number("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1.0,
        "mean": _per_channel(config, "image_mean", count) if normalizes else (0.0,) * count,
        "deviation": _per_channel(config, "image_std", count) if normalizes else (1.0,) * count,
    }
    if config.get("letterbox", False):
        config.require(dict.fromkeys(("crop_size", "crop_pct", "max_size", "size_divisor")))
        frame = config.size("size")
        fields |= {"fit_within": frame, "crop": frame, "border": (_LETTERBOX_GREY,) * count, "rounds_to_nearest": True}
    elif config.get("do_resize", True):
        fields |= _resizing(config) | {"size_multiple": 16 if processor == "yolos" else 1}
    if config.values.get("size_divisor"):
        fields["size_divisor"] = config.count("size_divisor")
    if config.get("do_center_crop", False) and "crop_pct" not in config:
        fields["crop"] = config.size("crop_size")
    if config.get("do_pad", False) and "pad_size" in config:
        fields["pad_to"] = config.size("pad_size")
    return fields


def _timm_fields(given: Config, count: int) -> dict[str, Any]:
    """What timm's `create_transform` does for evaluation, at the size that the model was trained at."""
    config = Config(given.file, {"mean": _IMAGENET["image_mean"], "std": _IMAGENET["image_std"]} | given.values)
    if len(shape := config.counts("input_size", [3, 224, 224])) != 3 or shape[0] != count:
        raise config.invalid("input_size", f"the channels, which are {count}, the height and the width")
    crop, mean = (shape[1], shape[2]), _per_channel(config, "mean", count)
    height, width = (math.floor(side / max(config.number("crop_pct", 0.875), 1e-9)) for side in crop)
    modes: dict[str, dict[str, Any]] = {
        "center": {"shortest_edge": height} if height == width else {"cover": (height, width)},
        "squash": {"stretch_to": (height, width)},
        "border": {"fit_within": (height, width), "border": tuple(round(255 * one) for one in mean)},
    }
    return modes[config.choice("crop_mode", modes, "center")] | {
        "channels": "grey" if count == 1 else "rgb",
        "filter": config.choice("interpolation", _FILTERS, "bicubic"),
        "rounds_to_nearest": True,
        "crop": crop,
        "scale": 1 / 255,
        "mean": mean,
        "deviation": _per_channel(config, "std", count),
    }


def _pixel_input(inputs: Sequence[TensorSpec]) -> TensorSpec:
    fitting = [
        spec for spec in inputs if len(spec.shape) == 4 and (spec.shape[1] in (-1, 1, 3) or spec.shape[3] in (1, 3))
    ]
    if len(fitting) != 1:
        found = ", ".join(f"{spec.name} {list(spec.shape)}" for spec in inputs)
        raise UnsupportedModel(
            "to take images, a model needs exactly one input of [batch, channels, height, width] or "
            f"[batch, height, width, channels], with 1 or 3 channels; this has {found:.300}"
        )
    return fitting[0]


def _processor_name(config: Config, model: Config | None = None) -> str:
    """An old file names none, and then the model's type does."""
    unnamed = model.get("model_type", "").replace("_", "") if model else ""
    return _CLASS_ENDING.sub("", next((config.get(key, "") for key in _CLASS_KEYS if key in config), unnamed)).lower()


def _processor_in(config: Config) -> str | None:
    key = next((key for key in _CLASS_KEYS if key in config), None)
    if key is None:
        return None
    if (name := _processor_name(config)) not in _PROCESSORS:
        raise config.unsupported(key, "if the file's other settings say all that this processor does, remove that one")
    return name


def _implied_by(config: Config, size: Sequence[int], pixels: TensorSpec) -> dict[str, Any]:
    """A file that names no processor does what it has settings for. The size is by default the network's own."""
    normalizes = "image_mean" in config or "image_std" in config
    implied = {
        "do_rescale": pixels.dtype.kind == "f",
        "do_normalize": normalizes,
        "image_mean": 0,
        "image_std": 1,
        "do_center_crop": "crop_size" in config,
        "default_to_square": "crop_size" not in config and "max_size" not in config,
        "do_pad": True,
        "do_resize": "size_divisor" not in config or "size" in config or min(size) > 0,
        "resample": "linear" if config.get("letterbox", False) else "bilinear",
    }
    return implied | ({"size": list(size)} if min(size) > 0 else {})


def _resizing(config: Config) -> dict[str, Any]:
    size = config.values.get("size")
    if isinstance(size, dict):
        sides = config.section("size")
    elif isinstance(size, list) or (config.get("default_to_square", True) and "crop_pct" not in config):
        return {"stretch_to": config.size("size")}
    else:
        sides = Config(
            config.file, {"shortest_edge": config.count("size"), "longest_edge": config.values.get("max_size")}
        )
    if "crop_pct" in config:
        edge = sides.count("shortest_edge")
        if edge >= _WHOLE_IMAGE_FROM:
            return {"stretch_to": (edge, edge)}
        return {"shortest_edge": int(edge / max(config.number("crop_pct", 1), 1e-9)), "crop": (edge, edge)}
    match sorted(sides.values):
        case ["height", "width"]:
            return {"stretch_to": config.size("size")}
        case ["max_height", "max_width"]:
            return {"fit_within": (sides.count("max_height"), sides.count("max_width"))}
        case ["shortest_edge"] | ["longest_edge", "shortest_edge"]:
            return {key: sides.count(key) for key in sides.values}
    raise config.invalid("size", "height and width, max_height and max_width, or shortest_edge and any longest_edge")


def _filter_in(config: Config) -> Filter:
    value = config.values.get("resample", "bilinear")
    for number, name in enumerate(_FILTERS):
        if value in (number, name, name.upper()):
            return name
    raise config.invalid("resample", f"one of {', '.join(_FILTERS)}, or its number from 0")


def _per_channel(config: Config, key: str, count: int) -> tuple[float, ...]:
    value = config.values.get(key)
    values: list[Any] = value if isinstance(value, list) else [value]
    if len(values) not in (1, count) or not all(type(one) in (int, float) and abs(one) < 1e9 for one in values):
        raise config.invalid(key, f"a number, or one for each of the model's channels, which are {count}")
    return tuple(map(float, values * (count // len(values))))
