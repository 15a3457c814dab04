"""Convolutional image classifiers."""

import numpy as np
import onnx

from .network import RESIDUAL_GAIN, Network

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
# The same, and then the window.
EFFICIENTNET_STAGES = (
    (1, 16, 1, 1, 3),
    (6, 24, 2, 2, 3),
    (6, 40, 2, 2, 5),
    (6, 80, 3, 2, 3),
    (6, 112, 3, 1, 5),
    (6, 192, 4, 2, 5),
    (6, 320, 1, 1, 3),
)


def resnet50(groups: int = 1, first_width: int = 64) -> onnx.ModelProto:
    net, channels = Network(), 64
    x = net.relu(net.conv(net.image(), 3, channels, 7, 2))
    x = net.max_pool(x, 3, 2)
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


def efficientnet_b0() -> onnx.ModelProto:
    net, channels = Network(), 32
    x = net.silu(net.conv(net.image(), 3, channels, 3, 2))
    for expansion, outputs, blocks, first_stride, window in EFFICIENTNET_STAGES:
        for block in range(blocks):
            width = channels * expansion
            y = net.silu(net.conv(x, channels, width, 1)) if expansion > 1 else x
            y = net.silu(net.conv(y, width, width, window, 1 if block else first_stride, groups=width))
            squeezed = net.silu(net.conv(net.node("GlobalAveragePool", y), width, channels // 4, 1))
            y = net.node("Mul", y, net.node("Sigmoid", net.conv(squeezed, channels // 4, width, 1)))
            y = net.conv(y, width, outputs, 1, gain=RESIDUAL_GAIN if block else 1.5)
            x, channels = net.node("Add", y, x) if block else y, outputs
    return net.classifier(net.silu(net.conv(x, channels, 1280, 1)), 1280)


def densenet121() -> onnx.ModelProto:
    net, channels, growth = Network(), 64, 32
    x = net.max_pool(net.relu(net.conv(net.image(), 3, channels, 7, 2)), 3, 2)
    for stage, layers in enumerate((6, 12, 24, 16)):
        if stage:
            x = net.conv(net.relu(net.batch_norm(x, channels)), channels, channels // 2, 1)
            x, channels = net.node("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2]), channels // 2
        for _ in range(layers):
            y = net.relu(net.conv(net.relu(net.batch_norm(x, channels)), channels, 4 * growth, 1))
            x, channels = net.node("Concat", x, net.conv(y, 4 * growth, growth, 3), axis=1), channels + growth
    return net.classifier(net.relu(net.batch_norm(x, channels)), channels)


def convnext_atto() -> onnx.ModelProto:
    net, channels = Network(), 3
    x = net.image()
    for width, blocks, stride in ((40, 2, 4), (80, 2, 2), (160, 6, 2), (320, 2, 2)):
        x = net.node("Conv", x, *net.weights((width, channels, stride, stride), 0.7), strides=[stride] * 2)
        channels = width
        for _ in range(blocks):
            y = net.node("Transpose", net.conv(x, width, width, 7, groups=width), perm=[0, 2, 3, 1])
            y = net.linear(net.gelu(net.linear(net.layer_norm(y, width), width, 4 * width)), 4 * width, width)
            y = net.node("Mul", y, np.full(width, RESIDUAL_GAIN, np.float32))
            x = net.node("Add", x, net.node("Transpose", y, perm=[0, 3, 1, 2]))
    return net.classifier(x, channels)
