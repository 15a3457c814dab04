"""Networks with seeded random weights, quantized as a user would: by ONNX Runtime's quantizers.

Speed depends on the architecture and not on the training, so nothing needs to be downloaded.
"""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import bytemill
from bytemill.tensors import Array, Shape, TensorSpec

from . import classifiers, dense_prediction, small, transformers
from .network import IMAGE

Architectures = dict[str, Callable[[], onnx.ModelProto]]

CLASSICS: Architectures = {
    "resnet50": classifiers.resnet50,
    "resnext50": partial(classifiers.resnet50, groups=32, first_width=128),
    "mobilenetv2": classifiers.mobilenet_v2,
}
ZOO: Architectures = {
    "efficientnet-b0": classifiers.efficientnet_b0,
    "densenet121": classifiers.densenet121,
    "convnext-atto": classifiers.convnext_atto,
    "unet": dense_prediction.unet,
    "detector": dense_prediction.detector,
    "vit-small": transformers.vit_small,
    "minilm": transformers.minilm,
    "ranker": small.ranker,
    "keyword-spotter": small.keyword_spotter,
    "tabular": small.tabular,
}
CALIBRATED = [*CLASSICS, "efficientnet-b0", "densenet121", "unet", "detector"]
DYNAMICALLY_QUANTIZED = ["vit-small", "minilm"]
TOKENS, HIGHEST_ID = 128, 10_000


def images(count: int, shape: Shape = IMAGE) -> Array:
    return np.random.default_rng(0).standard_normal((count, *shape), np.float32)


def feeds_for(inputs: Iterable[TensorSpec], batch: int, seed: int = 0) -> dict[str, Array]:
    """Seeded inputs. A free axis past the first gets an image's usual side, or else a paragraph's length."""
    rng, feeds = np.random.default_rng(seed), {}
    for name, dtype, sizes in inputs:
        free_size = IMAGE[-1] if len(sizes) == 4 else TOKENS
        shape = [size if size >= 0 else free_size if axis else batch for axis, size in enumerate(sizes)]
        if dtype.kind == "f":
            values = rng.standard_normal(shape)
        elif "mask" in name or "type" in name:
            values = np.ones(shape)
        else:
            values = rng.integers(HIGHEST_ID, size=shape)
        feeds[name] = values.astype(dtype)
    return feeds


class Calibration:
    def __init__(self, model: Path) -> None:
        inputs = bytemill.load(model).inputs
        self.feeds = (feeds_for(inputs, 1, seed) for seed in range(2))

    def get_next(self) -> dict[str, Array] | None:
        return next(self.feeds, None)


def network_file(name: str, precision: str, folder: Path) -> Path:
    """The "fp32", "int8" or "int7" file of an architecture, made at first use and kept in the folder."""
    path = folder / "networks" / f"{name}.{precision}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".part")
        if precision == "fp32":
            onnx.save((CLASSICS | ZOO)[name](), draft)
        else:
            quantize(network_file(name, "fp32", folder), draft, name in CALIBRATED, reduce_range=precision == "int7")
        draft.rename(path)
    return path


def quantize(source: Path, target: Path, is_calibrated: bool, reduce_range: bool) -> None:
    from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static

    logging.getLogger().setLevel(logging.ERROR)  # its advice to run its optimizer first
    options = {"per_channel": True, "reduce_range": reduce_range}
    if is_calibrated:
        quantize_static(source, target, Calibration(source), activation_type=QuantType.QUInt8, **options)
    else:
        quantize_dynamic(source, target, op_types_to_quantize=["MatMul"], **options)
