"""Classify photos with an int8 ResNet-50 whose every layer is a model of its own on a server.

    pip install . huggingface-hub safetensors scikit-image
    bytemill serve &
    python examples/resnet50_by_layers.py [PHOTO ...]

It downloads Microsoft's published weights, folds the batch norms, quantizes, registers the 56 layers over HTTP and
passes each photo from one to the next. With no photo given it takes scikit-image's cat and coffee cup.
"""

import argparse
import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import bytemill
from bytemill.tensors import Array

CHECKPOINT = "microsoft/resnet-50"
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NORM_EPSILON = 1e-5
PREFIX = "resnet50."  # of the layers' names on the server

Tensors = Mapping[str, Array]
Grid = dict[str, Any]  # how an activation is stored: its dtype, scale and zero point
REAL: Grid = {"dtype": "float32", "scale": 1.0, "zero_point": 0}


@dataclass(frozen=True)
class Step:
    """One layer of the float network. `inputs` maps each argument of its call to the step that feeds it."""

    name: str
    op: str
    inputs: dict[str, str]
    attributes: dict[str, Any] = field(default_factory=dict)
    tensors: Tensors = field(default_factory=dict)
    relu: bool = False


def folded_conv(weights: Tensors, key: str, name: str, stride: int = 1, relu: bool = True, **inputs: str) -> Step:
    """A convolution with the batch norm that follows it folded into its weight and bias."""
    gain, shift, mean, variance = (
        weights[f"{key}.normalization.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
    )
    factor = gain / np.sqrt(variance + NORM_EPSILON)
    weight = weights[f"{key}.convolution.weight"] * factor[:, None, None, None]
    window = {"strides": stride, "pads": weight.shape[-1] // 2}
    return Step(name, "conv", inputs, window, {"weight": weight, "bias": shift - mean * factor}, relu)


def resnet50(weights: Tensors) -> Iterator[Step]:
    yield folded_conv(weights, "resnet.embedder.embedder", "stem", stride=2, x="photo")
    yield Step("max-pool", "max_pool", {"x": "stem"}, {"kernel": [3, 3], "strides": 2, "pads": 1})
    x = "max-pool"
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            key, name = f"resnet.encoder.stages.{stage}.layers.{block}", f"stage{stage}.block{block}"
            stride, shortcut = 2 if stage and not block else 1, x if block else f"{name}.shortcut"
            if not block:
                yield folded_conv(weights, f"{key}.shortcut", shortcut, stride, relu=False, x=x)
            yield folded_conv(weights, f"{key}.layer.0", f"{name}.reduce", x=x)
            yield folded_conv(weights, f"{key}.layer.1", f"{name}.filter", stride, x=f"{name}.reduce")
            yield folded_conv(weights, f"{key}.layer.2", name, x=f"{name}.filter", residual=shortcut)
            x = name
    yield Step("average-pool", "average_pool", {"x": x}, {"kernel": [-1, -1]})
    classifier = {part: weights[f"classifier.1.{part}"] for part in ("weight", "bias")}
    yield Step("classifier", "gemm_f16", {"a": "average-pool"}, {"transposed": True}, classifier)


def feeds_of(step: Step, values: Tensors) -> dict[str, Array]:
    feeds = {argument: values[source] for argument, source in step.inputs.items()}
    return {"a": feeds["a"][:, 0, 0]} if step.op == "gemm_f16" else feeds


def float_layer(step: Step) -> Any:
    if step.op == "conv":
        fused = {"add_residual": "residual" in step.inputs, "clamp": (0, np.inf) if step.relu else None}
        return bytemill.FloatConv(**step.tensors, **step.attributes, **fused)
    layers = {"max_pool": bytemill.MaxPool, "average_pool": bytemill.AveragePool, "gemm_f16": bytemill.GemmF16}
    return layers[step.op](**step.tensors, **step.attributes)


def run_in_float(steps: list[Step], photos: Array) -> dict[str, Array]:
    """Every step's output, computed in this process: to calibrate, and to compare with."""
    values = {"photo": photos}
    for step in steps:
        values[step.name] = float_layer(step)(**feeds_of(step, values))
    return values


def calibrate(steps: list[Step], photos: Array) -> dict[str, Grid]:
    """Spread each activation's 256 levels over the range that it takes on these photos."""
    grids = {}
    for name, value in run_in_float(steps, photos).items():
        low, high = float(value.min(initial=0)), float(value.max(initial=0))
        scale = (high - low) / 255
        grids[name] = {"dtype": "uint8", "scale": scale, "zero_point": round(-low / scale)}
    # A maximum keeps its input's levels. The last convolution writes float32, for the float16 classifier.
    return grids | {"max-pool": grids["stem"]} | {step.name: REAL for step in steps[-3:]}


def quantized(step: Step, grids: Mapping[str, Grid]) -> tuple[dict[str, Any], Tensors]:
    """The attributes and tensors that make this step a layer on the server."""
    if step.op != "conv":
        (source,) = step.inputs.values()
        return step.attributes | {"input_dtype": grids[source]["dtype"]}, step.tensors
    roles = {"input": step.inputs["x"], "output": step.name, "residual": step.inputs.get("residual")}
    levels = {f"{role}_{key}": value for role, name in roles.items() if name for key, value in grids[name].items()}
    post_ops = ["sum"] * ("residual" in step.inputs) + ["relu"] * step.relu

    weight = step.tensors["weight"]
    scales = np.abs(weight).max(axis=(1, 2, 3), initial=1e-12) / 127
    whole = np.rint(weight / scales[:, None, None, None]).astype(np.int8)
    return step.attributes | levels | {"post_ops": post_ops}, {**step.tensors, "weight": whole, "weight_scale": scales}


def run_over_http(client: bytemill.Client, steps: list[Step], photo: Array, grid: Grid) -> Array:
    levels = np.rint(photo / grid["scale"]) + grid["zero_point"]
    values = {"photo": np.clip(levels, 0, 255).astype(np.uint8)}
    for step in steps:
        values[step.name] = client.infer(PREFIX + step.name, feeds_of(step, values))["y"]
    return values["classifier"]


def prepared(image: Image.Image) -> Array:
    """As the network was trained to see it: upright, the middle 224 of 256 pixels, normalized."""
    square = ImageOps.fit(ImageOps.exif_transpose(image).convert("RGB"), (256, 256))
    return np.asarray((np.asarray(ImageOps.crop(square, 16)) / 255 - MEAN) / DEVIATION, np.float32)[None]


def sample_photo(name: str) -> Array:
    return prepared(Image.fromarray(getattr(skimage.data, name)()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", nargs="*", type=Path)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--token", help="the server's admin token, if it has one")
    options = parser.parse_args()
    photos = {str(path): prepared(Image.open(path)) for path in options.photos}
    photos = photos or {name: sample_photo(name) for name in ("chelsea", "coffee")}

    labels = json.loads(Path(hf_hub_download(CHECKPOINT, "config.json")).read_bytes())["id2label"]
    steps = list(resnet50(load_file(hf_hub_download(CHECKPOINT, "model.safetensors"))))
    unseen = ("astronaut", "rocket", "hubble_deep_field", "immunohistochemistry")
    grids = calibrate(steps, np.concatenate([sample_photo(name) for name in unseen]))

    with bytemill.Client(options.url, token=options.token) as client:
        for step in steps:
            client.put_layer(PREFIX + step.name, step.op, *quantized(step, grids))
        print(f"Registered {len(steps)} layers at {options.url}")
        for name, photo in photos.items():
            start = time.perf_counter()
            best = run_over_http(client, steps, photo, grids["photo"]).argmax()
            seconds, in_float = time.perf_counter() - start, run_in_float(steps, photo)["classifier"].argmax()
            print(f"{name}: class {best} ({labels[str(best)]}) in {seconds:.2f} s; the float model says {in_float}")


if __name__ == "__main__":
    try:
        main()
    except (bytemill.Error, OSError) as error:
        raise SystemExit(f"Error: {error}") from None
