"""The layers that the networks are made of, in the operators that PyTorch exports for them."""

import math

import numpy as np
import onnx

from bytemill.tensors import Array, Shape

from ..onnx_builder import GraphBuilder

IMAGE, CLASSES = (3, 224, 224), 1000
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

    def silu(self, x: str) -> str:
        return self.node("Mul", x, self.node("Sigmoid", x))

    def gelu(self, x: str) -> str:
        erf = self.node("Erf", self.node("Div", x, np.float32(math.sqrt(2))))
        return self.node("Mul", self.node("Mul", x, self.node("Add", erf, np.float32(1))), np.float32(0.5))

    def linear(self, x: str, width: int, outputs: int, gain: float = 1) -> str:
        weight, bias = self.weights((outputs, width), gain)
        return self.node("Add", self.node("MatMul", x, weight.T), bias)

    def gains_and_biases(self, width: int) -> tuple[Array, Array]:
        gain, bias = self.rng.standard_normal((2, width), np.float32) / 10
        return 1 + gain, bias

    def layer_norm(self, x: str, width: int) -> str:
        return self.node("LayerNormalization", x, *self.gains_and_biases(width))

    def batch_norm(self, x: str, channels: int) -> str:
        variance, mean = self.gains_and_biases(channels)
        return self.node("BatchNormalization", x, *self.gains_and_biases(channels), mean, variance)

    def max_pool(self, x: str, size: int, stride: int) -> str:
        return self.node("MaxPool", x, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[(size - 1) // 2] * 4)

    def doubled(self, x: str, mode: str) -> str:
        return self.node("Resize", x, "", np.float32([1, 1, 2, 2]), mode=mode)

    def reshape(self, x: str, *shape: int) -> str:
        return self.node("Reshape", x, np.int64(shape))

    def image(self, side: int = IMAGE[-1]) -> str:
        return self.input("image", np.float32, ("batch", IMAGE[0], side, side))

    def classifier(self, x: str, channels: int) -> onnx.ModelProto:
        features = self.node("Flatten", self.node("GlobalAveragePool", x))
        self.node("Gemm", features, *self.weights((CLASSES, channels), 1), transB=1)
        return self.model("logits", np.float32, ("batch", CLASSES))
