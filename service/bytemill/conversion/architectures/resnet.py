"""ResNet, with basic or bottleneck blocks. Each batch normalization is folded into its convolution."""

from collections.abc import Iterator

import numpy as np

from bytemill.conversion.architectures.vision import VisionNetwork, channels_in
from bytemill.conversion.building.builder import Builder, Stage, activation_in
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Weights
from bytemill.errors import UnsupportedModel

_EPSILON = 1e-5
_BOTTLENECK = 4  # how many times narrower a block's middle is


class ResNet(VisionNetwork):
    processor = "convnext"
    first_weight = "embedder.embedder.convolution.weight"
    head = "classifier.1"
    needs_calibration = True

    def __init__(self, config: Config) -> None:
        self.channels = channels_in(config)
        self.stem_width = config.count("embedding_size", 64)
        self.widths = config.counts("hidden_sizes", [256, 512, 1024, 2048])
        self.depths = config.counts("depths", [3, 4, 6, 3])
        if len(self.widths) != len(self.depths):
            raise config.invalid("depths", "as long as hidden_sizes")
        self.width = self.widths[-1]
        self.has_bottlenecks = config.choice("layer_type", ("basic", "bottleneck"), "bottleneck") == "bottleneck"
        self.activation = activation_in(config, "hidden_act", "relu")
        self.first_stride = 2 if config.get("downsample_in_first_stage", False) else 1
        self.strides_early = config.get("downsample_in_bottleneck", False)

    def stages(self, body: Weights, pixels: str) -> Iterator[Stage]:
        """It is small enough to be one stage."""
        yield lambda graph, _: self._network(graph, body, pixels)

    def _network(self, graph: Builder, body: Weights, x: str) -> str:
        x = _convolution(graph, x, body / "embedder.embedder", self.channels, self.stem_width, 7, 2)
        x = graph.node(
            "MaxPool", graph.activation(x, self.activation), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
        )
        inputs = self.stem_width
        for stage, (outputs, depth) in enumerate(zip(self.widths, self.depths, strict=True)):
            for index in range(depth):
                stride = 1 if index else 2 if stage else self.first_stride
                x = self._block(graph, body / f"encoder.stages.{stage}.layers.{index}", x, inputs, outputs, stride)
                inputs = outputs
        return graph.node("Flatten", graph.node("GlobalAveragePool", x))

    def _block(self, graph: Builder, block: Weights, x: str, inputs: int, outputs: int, stride: int) -> str:
        middle, strides = outputs // _BOTTLENECK, (stride, 1) if self.strides_early else (1, stride)
        layers = [(inputs, outputs, 3, stride), (outputs, outputs, 3, 1)]
        if self.has_bottlenecks:
            layers = [(inputs, middle, 1, strides[0]), (middle, middle, 3, strides[1]), (middle, outputs, 1, 1)]
        y = x
        for index, layer in enumerate(layers):
            y = _convolution(graph, y, block / f"layer.{index}", *layer)
            if index + 1 < len(layers):  # transformers applies hidden_act only after the sum
                y = graph.activation(y, "relu")
        if inputs != outputs or stride != 1:
            x = _convolution(graph, x, block / "shortcut", inputs, outputs, 1, stride)
        return graph.activation(graph.node("Add", y, x), self.activation)


def _convolution(graph: Builder, x: str, module: Weights, inputs: int, outputs: int, window: int, stride: int) -> str:
    weight = module.read("convolution.weight", (outputs, inputs, window, window))
    gain, shift, mean, variance = (
        module.read(f"normalization.{role}", (outputs,)).astype(np.float64)
        for role in ("weight", "bias", "running_mean", "running_var")
    )
    if (variance < 0).any():
        raise UnsupportedModel(f"{module.name!r} has a negative variance")
    factor = gain / np.sqrt(variance + _EPSILON)
    weight, bias = weight * factor[:, None, None, None], shift - mean * factor
    return graph.convolution(x, module.name, weight, bias, strides=[stride] * 2, pads=[window // 2] * 4)
