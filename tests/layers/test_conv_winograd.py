"""Dense 3x3 layers that are large enough to run as Winograd where there is no VNNI."""

import numpy as np
import pytest

from .harness import Trial, check
from .test_conv_shapes import check_both_epilogues
from .trials import conv


@pytest.mark.parametrize("height", [7, 8])
@pytest.mark.parametrize("width", range(7, 15))
def test_even_and_odd_sizes(height, width):
    check_both_epilogues((2, height, width, 48), 40, (3, 3), pads=1)


@pytest.mark.parametrize("channels", [14, 16, 18, 30, 32, 34, 62, 66, 260, 1030])
@pytest.mark.parametrize("outputs", [33, 70])
def test_channel_counts(channels, outputs):
    check_both_epilogues((1, 11, 12, channels), outputs, (3, 3), pads=1)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"pads": [0, 3, 4, 1]},
        {"pads": 2, "dilations": 2},
        {"pads": [5, 0, 5, 3], "dilations": [5, 3]},
        {"pads": 1, "groups": 2},
        {"pads": 1, "input_dtype": "int8"},
        {"pads": 1, "weight_dtype": "uint8", "weight_zero_point": 3},
    ],
    ids=str,
)
def test_options(arguments):
    check_both_epilogues((3, 21, 23, 60), 100, (3, 3), **arguments)


@pytest.mark.parametrize(("slices", "stride", "dilation"), [(1, 1, 1), (3, 1, 1), (2, 2, 1), (3, 2, 2)])
@pytest.mark.parametrize("channels", [14, 94])
def test_three_axes(slices, stride, dilation, channels):
    window = {"pads": 1, "strides": [stride, 1, 1], "dilations": [dilation, 1, 1]}
    check_both_epilogues((2, 5, 8, 9, channels), 64, (slices, 3, 3), **window)


@pytest.mark.parametrize("channels", [916, 918, 2000])
@pytest.mark.parametrize("zero_point", [0, 255])
def test_sums_on_either_side_of_a_quarter_of_int32(channels, zero_point):
    weight = np.full((32, channels, 3, 3), 255 - zero_point, np.uint8)
    arguments = {"weight": weight, "weight_zero_point": zero_point, "output_dtype": "int32"}
    check(Trial("Conv", arguments, (np.full((1, 12, 12, channels), 255, np.uint8),)))


@pytest.mark.parametrize(("groups", "kernel"), [(1, 1), (1, 3), (48, 3), (192, 3), (192, 4)])
@pytest.mark.parametrize("post_ops", [[], ["sum"]], ids=str)
def test_a_few_channels_whose_bias_leaves_int32(groups, kernel, post_ops):
    """Quantizers write these for dead channels. Only their blocks take the wider sum."""
    trial = conv((1, 9, 10, 192), 192, (kernel, kernel), pads=1, groups=groups, post_ops=post_ops)
    wide = [3, 4, 150]
    trial.arguments["bias"][wide] = [2**31 - 1, -(2**31), 2**31 - 700]
    trial.arguments["weight_scale"][wide] *= 1e-6
    check(trial)
