"""The headline suites: layers of well-known networks, by kernel family."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .cases import Case, ConvCase, GemmCase, PoolCase, SequenceCase


def conv(label: str, size: int, channels: int, outputs: int, kernel: int, **more: Any) -> ConvCase:
    """A square 2-D convolution, named after its sizes."""
    notes = "".join(f", {key.replace('_', ' ')} {value}" for key, value in more.items())
    name = f"{label} {size}x{size} {channels}>{outputs} k{kernel}{notes}"
    return ConvCase(name.strip(), (size, size), channels, outputs, (kernel, kernel), **more)


def grouped(label: str, size: int, groups: int, width: int, **more: Any) -> ConvCase:
    return conv(label, size, groups * width, groups * width, 3, groups=groups, **more)


def depthwise(label: str, size: int, channels: int, kernel: int, **more: Any) -> ConvCase:
    case = conv(label, size, channels, channels, kernel, **more)
    return replace(case, name=case.name.replace(f" {channels}>{channels}", f"x{channels}"), groups=channels)


def gemm(rows: int, depth: int, columns: int) -> GemmCase:
    return GemmCase(f"{rows}x{depth}x{columns}", rows, depth, columns)


def sequences(mode: str, count: int, mean_length: int, width: int) -> SequenceCase:
    name = f"{mode}, {count} sequences of about {mean_length}x{width}"
    return SequenceCase(name, mode, count, mean_length, width)


def pool(mode: str, size: int, channels: int, kernel: int, stride: int, pad: int) -> PoolCase:
    name = f"{mode} {size}x{size}x{channels} k{kernel}, stride {stride}"
    return PoolCase(name, mode, size, channels, kernel, stride, pad)


SUITES: dict[str, Sequence[Case]] = {
    "conv_dense": [
        conv("ResNet-50", 224, 3, 64, 7, stride=2),
        conv("ResNet-50", 56, 64, 256, 1),
        conv("ResNet-50", 56, 64, 64, 3),
        conv("ResNet-50", 56, 128, 128, 3, stride=2),
        conv("ResNet-50", 28, 512, 128, 1),
        conv("ResNet-50", 28, 128, 128, 3),
        conv("ResNet-50", 14, 256, 256, 3),
        conv("ResNet-50", 14, 256, 1024, 1),
        conv("ResNet-50", 7, 512, 512, 3),
        conv("ResNet-50", 7, 2048, 512, 1),
        conv("MobileNetV2", 56, 24, 144, 1),
        conv("DeepLabV3", 33, 256, 256, 3, dilation=6),
        ConvCase("R3D 8x28x28 64>64 k3", (8, 28, 28), 64, 64, (3, 3, 3)),
    ],
    "conv_grouped": [
        grouped("ResNeXt-50", 56, 32, 4),
        grouped("ResNeXt-50", 56, 32, 8, stride=2),
        grouped("ResNeXt-50", 28, 32, 8),
        grouped("ResNeXt-50", 14, 32, 16),
        grouped("ResNeXt-50", 7, 32, 32),
        grouped("RegNet", 28, 7, 24),
    ],
    "conv_depthwise": [
        depthwise("MobileNetV2", 112, 32, 3),
        depthwise("MobileNetV2", 112, 96, 3, stride=2),
        depthwise("MobileNetV2", 56, 144, 3),
        depthwise("MobileNetV2", 14, 576, 3),
        depthwise("EfficientNet", 28, 240, 5),
    ],
    "gemm_f16_small": [
        gemm(1, 512, 512),
        gemm(1, 2048, 1000),
        gemm(1, 4096, 4096),
        gemm(4, 1024, 1024),
        gemm(10, 479, 1024),
        gemm(16, 768, 3072),
    ],
    "gemm_f16_large": [gemm(64, 512, 512), gemm(128, 3072, 768), gemm(500, 1024, 1024)],
    "sequence_pool": [
        sequences("sum", 4096, 5, 11),
        sequences("average", 256, 30, 64),
        sequences("sqrt", 256, 20, 127),
        sequences("average", 32, 64, 384),
    ],
    "pooling": [
        pool("max", 112, 64, 3, 2, 1),
        pool("max", 56, 256, 2, 2, 0),
        pool("max", 28, 200, 3, 1, 1),
        pool("max", 20, 256, 5, 1, 2),
        pool("max", 112, 24, 3, 2, 1),
        pool("average", 7, 2048, 7, 1, 0),
        pool("average", 56, 96, 56, 1, 0),
        pool("average", 56, 128, 2, 2, 0),
        pool("average", 35, 288, 3, 1, 1),
    ],
}
