"""Image classifiers with seeded random weights, quantized as a user would: by ONNX Runtime's static quantizer.

Speed depends on the architecture and not on the training, so nothing needs to be downloaded.
"""

import logging
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from bytemill.tensors import Array, Shape

from .onnx_builder import GraphBuilder

IMAGE, CLASSES = (3, 224, 224), 1000
# Expansion, channels, blocks and the first block's stride.
MOBILENET_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
RESIDUAL_GAIN = 0.3  # keeps a deep stack of sums from growing


class Network(GraphBuilder):
    def __init__(self) -> None:
        super().__init__()
        self.rng = np.random.default_rng(0)

    def weights(self, shape: Shape, gain: float) -> tuple[Array, Array]:
        weight = self.rng.standard_normal(shape, np.float32) * (gain * math.sqrt(2 / math.prod(shape[1:])))
        return weight, self.rng.standard_normal(shape[0], np.float32) / 10

    def conv(
        self, x: str, channels: int, outputs: int, size: int, stride: int = 1, groups: int = 1, gain: float = 1
    ) -> str:
        weights = self.weights((outputs, channels // groups, size, size), gain)
        return self.node(
            "Conv", x, *weights, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[size // 2] * 4, group=groups
        )

    def relu(self, x: str) -> str:
        return self.node("Relu", x)

    def relu6(self, x: str) -> str:
        return self.node("Clip", x, np.float32(0), np.float32(6))

    def image(self) -> str:
        return self.input("image", np.float32, ("batch", *IMAGE))

    def classifier(self, x: str, channels: int) -> onnx.ModelProto:
        features = self.node("Flatten", self.node("GlobalAveragePool", x))
        self.node("Gemm", features, *self.weights((CLASSES, channels), 1), transB=1)
        return self.model("logits", np.float32, ("batch", CLASSES))


def resnet50(groups: int = 1, first_width: int = 64) -> onnx.ModelProto:
    net, channels = Network(), 64
    x = net.relu(net.conv(net.image(), 3, channels, 7, 2))
    x = net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate((3, 4, 6, 3)):
        width, outputs = first_width << stage, 256 << stage
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            y = net.relu(net.conv(x, channels, width, 1))
            y = net.relu(net.conv(y, width, width, 3, stride, groups))
            y = net.conv(y, width, outputs, 1, gain=RESIDUAL_GAIN)
            shortcut = x if block else net.conv(x, channels, outputs, 1, stride)
            x, channels = net.relu(net.node("Add", y, shortcut)), outputs
    return net.classifier(x, channels)


def mobilenet_v2() -> onnx.ModelProto:
    net, channels = Network(), 32
    x = net.relu6(net.conv(net.image(), 3, channels, 3, 2))
    for expansion, outputs, blocks, first_stride in MOBILENET_STAGES:
        for block in range(blocks):
            width = channels * expansion
            y = net.relu6(net.conv(x, channels, width, 1)) if expansion > 1 else x
            y = net.relu6(net.conv(y, width, width, 3, 1 if block else first_stride, groups=width))
            y = net.conv(y, width, outputs, 1, gain=RESIDUAL_GAIN if block else 0.7)
            x, channels = net.node("Add", y, x) if block else y, outputs
    return net.classifier(net.relu6(net.conv(x, channels, 1280, 1)), 1280)


ARCHITECTURES: dict[str, Callable[[], onnx.ModelProto]] = {
    "resnet50": resnet50,
    "resnext50": partial(resnet50, groups=32, first_width=128),
    "mobilenetv2": mobilenet_v2,
}


def images(count: int, shape: Shape = IMAGE) -> Array:
    return np.random.default_rng(0).standard_normal((count, *shape), np.float32)


class Calibration:
    def __init__(self) -> None:
        self.feeds = ({"image": image[None]} for image in images(2))

    def get_next(self) -> dict[str, Array] | None:
        return next(self.feeds, None)


def network_file(name: str, precision: str, folder: Path) -> Path:
    """The "fp32", "int8" or "int7" file of an architecture, made at first use and kept in the folder."""
    path = folder / "networks" / f"{name}.{precision}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".part")
        if precision == "fp32":
            onnx.save(ARCHITECTURES[name](), draft)
        else:
            quantize(network_file(name, "fp32", folder), draft, reduce_range=precision == "int7")
        draft.rename(path)
    return path


def quantize(source: Path, target: Path, reduce_range: bool) -> None:
    from onnxruntime.quantization import QuantType, quantize_static

    logging.getLogger().setLevel(logging.ERROR)  # its advice to fold batch norms, of which there are none
    quantize_static(
        source, target, Calibration(), per_channel=True, reduce_range=reduce_range, activation_type=QuantType.QUInt8
    )
