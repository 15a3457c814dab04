"""Networks that answer for each part of an image: a segmenter and a detector."""

import numpy as np
import onnx

from .network import RESIDUAL_GAIN, Network


def unet() -> onnx.ModelProto:
    net, side, classes = Network(), 128, 8

    def block(x: str, channels: int, outputs: int) -> str:
        return net.relu(net.conv(net.relu(net.conv(x, channels, outputs, 3)), outputs, outputs, 3))

    skips = {24: (x := block(net.image(side), 3, 24))}
    for width in (48, 96, 192):
        skips[width] = x = block(net.max_pool(x, 2, 2), width // 2, width)
    for width in (96, 48, 24):
        if width == 96:
            weight, bias = net.weights((width, 2 * width, 2, 2), 2)
            x = net.node("ConvTranspose", x, weight.swapaxes(0, 1), bias, kernel_shape=[2, 2], strides=[2, 2])
        else:
            x = net.conv(net.doubled(x, "linear"), 2 * width, width, 1)
        x = block(net.node("Concat", x, skips[width], axis=1), 2 * width, width)
    net.conv(x, 24, classes, 1)
    return net.model("logits", np.float32, ("batch", classes, side, side))


def detector() -> onnx.ModelProto:
    """In the manner of YOLO's smallest sizes: split stages, a pyramid of pools, and a head at each of three scales."""
    net, side, per_cell = Network(), 320, 84

    def conv(x: str, channels: int, outputs: int, size: int, stride: int = 1, gain: float = 1.1) -> str:
        return net.silu(net.conv(x, channels, outputs, size, stride, gain=gain))

    def split_stage(x: str, channels: int, outputs: int) -> str:
        half, x = outputs // 2, conv(x, channels, outputs, 1)
        first, second = (net.node("Slice", x, *np.int64([[at], [at + half], [1]])) for at in (0, half))
        third = net.node("Add", second, conv(conv(second, half, half, 3), half, half, 3, gain=RESIDUAL_GAIN))
        return conv(net.node("Concat", first, second, third, axis=1), 3 * half, outputs, 1)

    x, scales = conv(net.image(side), 3, 16, 3, 2), {}
    for width in (32, 64, 128, 256):
        scales[width] = x = split_stage(conv(x, width // 2, width, 3, 2), width, width)
    pyramid = [conv(x, 256, 128, 1)]
    for _ in range(3):
        pyramid.append(net.max_pool(pyramid[-1], 5, 1))
    x, cells = conv(net.node("Concat", *pyramid, axis=1), 512, 256, 1, gain=0.5), []
    for width in (256, 128, 64):
        if cells:
            x = split_stage(net.node("Concat", net.doubled(x, "nearest"), scales[width], axis=1), 3 * width, width)
        cells.append(net.reshape(net.conv(conv(x, width, 64, 3), 64, per_cell, 1), 0, per_cell, -1))
    net.node("Concat", *cells, axis=2)
    return net.model("cells", np.float32, ("batch", per_cell, sum((side // stride) ** 2 for stride in (8, 16, 32))))
