"""Awkward shapes and options, to show that no kernel family has a cliff."""

from collections.abc import Sequence

from .cases import Case, ConvCase
from .suites import conv, depthwise, gemm, grouped


def linear(rows: int, depth: int, columns: int) -> ConvCase:
    return ConvCase(f"{rows}x{depth}x{columns}", (), depth, columns, (), batch=rows)


def one_axis(length: int, channels: int, kernel: int, groups: int = 1) -> ConvCase:
    name = f"1-D {length}x{channels} k{kernel}, groups {groups}"
    return ConvCase(name, (length,), channels, channels, (kernel,), groups=groups)


ODD_CHANNELS = ((5, 7), (13, 13), (17, 33), (24, 40), (58, 58), (65, 65), (100, 100), (116, 232))
GROUP_WIDTHS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32)
OPTIONS = ({"batch": 8}, {"weight_zero_point": 3}, {"input_dtype": "int8"}, {"residual": True})

SWEEPS: dict[str, Sequence[Case]] = {
    "sweep_channels": [
        *(conv("", 28, channels, outputs, k) for channels, outputs in ODD_CHANNELS for k in (1, 3)),
        conv("", 56, 144, 24, 1),
        conv("", 112, 32, 16, 1),
        conv("", 56, 64, 1, 3),
        conv("", 56, 64, 3, 3),
    ],
    "sweep_groups": [
        *(grouped(f"{width} a group,", 28, 7, width) for width in GROUP_WIDTHS),
        *(grouped(f"{width} a group,", 14, 33, width) for width in (2, 4, 8, 16)),
        *(grouped(f"{width} a group,", 28, 15, width, stride=2) for width in (4, 8, 16)),
        grouped("8 a group,", 28, 13, 8, dilation=2),
        conv("ShuffleNet", 28, 240, 60, 1, groups=3),
        conv("4 to 8 a group,", 28, 64, 128, 3, groups=16),
    ],
    "sweep_depthwise": [
        *(depthwise("", 56, channels, 3) for channels in (3, 8, 16, 24, 58, 72)),
        *(depthwise("", 28, 116, k, stride=2) for k in (3, 5, 7)),
        depthwise("", 14, 672, 5),
        depthwise("", 56, 96, 7),
        depthwise("", 7, 768, 7),
        depthwise("", 33, 320, 3, dilation=2),
        depthwise("", 33, 256, 3, dilation=12),
        *(conv(f"multiplier {m},", 56, 32, 32 * m, 3, groups=32) for m in (2, 3, 4, 8)),
        one_axis(500, 256, 3, groups=256),
        one_axis(500, 256, 31, groups=256),
        ConvCase("3-D 8x28x28x54 k3", (8, 28, 28), 54, 54, (3, 3, 3), groups=54),
    ],
    "sweep_windows": [
        conv("stem", 224, 3, 32, 3, stride=2),
        conv("stem", 224, 3, 16, 3),
        conv("stem", 224, 3, 96, 5, stride=4),
        conv("stem", 128, 1, 32, 5),
        conv("", 56, 256, 512, 1, stride=2),
        conv("", 28, 96, 96, 3, stride=2),
        conv("", 28, 64, 64, 3, dilation=2),
        conv("", 33, 128, 128, 3, dilation=24),
        conv("", 28, 48, 64, 5),
        conv("", 3, 256, 256, 3),
        ConvCase("17x17 128>128 k1x7", (17, 17), 128, 128, (1, 7)),
        ConvCase("17x17 128>128 k7x1", (17, 17), 128, 128, (7, 1)),
        one_axis(1000, 64, 3),
        one_axis(200, 256, 9),
    ],
    "sweep_options": [
        case
        for option in OPTIONS
        for case in (
            conv("dense", 14, 128, 128, 3, **option),
            conv("dense", 28, 64, 256, 1, **option),
            grouped("grouped", 28, 32, 4, **option),
            depthwise("depthwise", 28, 192, 3, **option),
        )
    ],
    "sweep_linear": [
        *(linear(rows, 1024, 1024) for rows in (1, 2, 3, 5, 7, 16, 33, 128)),
        linear(1, 2048, 1000),
        linear(1, 4096, 4096),
        linear(64, 479, 101),
        linear(256, 512, 1),
    ],
    "sweep_gemm_rows": [gemm(rows, 512, 512) for rows in (2, 3, 5, 7, 11, 13, 17, 31, 33, 65, 127)],
    "sweep_gemm_shapes": [
        gemm(rows, depth, columns)
        for rows in (1, 8, 100)
        for depth, columns in ((1024, 1), (1024, 10), (13, 512), (300, 100), (4096, 65))
    ],
}
