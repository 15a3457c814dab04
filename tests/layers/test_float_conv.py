"""FloatConv: fused multiply-adds over the taps in row-major order, channels innermost."""

import numpy as np
import pytest

from .geometry import each_unusual_geometry
from .harness import Trial, check
from .trials import float_conv
from .values import seeded, with_edge_floats

# Channels in, channels out and groups.
FAMILIES = {"dense": (3, 19, 1), "grouped": (6, 15, 3), "depthwise": (19, 19, 19), "multiplier": (5, 10, 5)}
each_family = pytest.mark.parametrize("family", FAMILIES)


def layer_of(family, shape, kernel, **arguments):
    channels, outputs, groups = FAMILIES[family]
    return float_conv((*shape, channels), outputs, kernel, groups=groups, **arguments)


@each_family
@pytest.mark.parametrize("stride", [1, 2])
def test_every_row_length(family, stride):
    for pixels in [*range(1, 18), 31, 33]:
        check(layer_of(family, (1, 2, pixels * stride), (3, 3), pads=1, strides=stride, add_residual=True))


@pytest.mark.parametrize("channels", [1, 2, *(tile + step for tile in (8, 16, 32, 48, 64, 128) for step in (-1, 0, 1))])
def test_every_channel_count(channels):
    check(float_conv((1, 3, 5, 2), channels, (2, 3), pads=1, add_residual=True))
    check(float_conv((1, 3, 5, channels), 9, (1, 1)))
    check(float_conv((1, 3, 5, channels), channels, (3, 3), pads=1, groups=channels, add_residual=True))


@pytest.mark.parametrize("columns", [10, 32, 70])
def test_every_row_count_of_a_matrix_product(columns):
    for rows in range(16):
        check(float_conv((rows, 11), columns, (), clamp=(0.0, np.inf)))


@each_family
@each_unusual_geometry
def test_unusual_geometry(family, shape, kernel, arguments):
    check(layer_of(family, shape, kernel, **arguments))


@pytest.mark.parametrize(("shape", "outputs", "kernel"), [((1, 5, 5, 300), 70, (3, 3)), ((20, 2500), 66, ())], ids=str)
def test_blocking_keeps_the_order_of_the_sum(shape, outputs, kernel):
    check(float_conv(shape, outputs, kernel, pads=1, add_residual=True, clamp=(-300.0, 500.0)))


@each_family
def test_values_that_are_not_ordinary_numbers(family):
    trial = layer_of(family, (2, 9, 9), (3, 3), pads=1, add_residual=True)
    trial = trial.fed(*(with_edge_floats(seeded(family), x, share=0.03) for x in trial.inputs))
    check(trial)
    check(trial.changed(clamp=(0.0, 6.0)))


@each_family
def test_subnormal_sums(family):
    trial = layer_of(family, (1, 5, 9), (3, 3), pads=1, bias=None)
    check(trial.fed(trial.inputs[0] * np.float32(1e-41)))


@each_family
@pytest.mark.parametrize("dilation", [1, 50])
def test_padding_is_a_positive_zero_that_takes_part_in_the_sum(family, dilation):
    """Every real product underflows to -0, so a result is +0 only if its last tap is padding."""
    trial = layer_of(family, (1, 4, 5), (3, 3), pads=dilation, dilations=dilation, bias=None)
    trial = trial.changed(weight=np.full_like(trial.arguments["weight"], 1e-30))
    check(trial.fed(np.full_like(trial.inputs[0], -1e-30)))


def test_each_step_rounds_once():
    # The product is 2^-24 (1 + 2^-36): above a tie by too little for a float64 sum to notice.
    x = np.array([[1.0, 2.0**-24 * (1 + 2.0**-12)]], np.float32)
    weight = np.array([[1.0, 1 - 2.0**-12 + 2.0**-24]], np.float32)
    trial = Trial("FloatConv", {"weight": weight}, (x,))
    assert trial.expected.item() == 1 + 2.0**-23
    check(trial)


@pytest.mark.parametrize(("per_group", "groups"), [(2, 3), (2, 37), (4, 19), (8, 11), (16, 5)])
def test_narrow_groups_side_by_side(isa, per_group, groups):
    channels = per_group * groups
    check(float_conv((2, 3, 5, channels), channels, (3, 2), pads=1, groups=groups, add_residual=True))


@pytest.mark.parametrize(("taps", "stride"), [(1, 1), (2, 3), (3, 1), (3, 2), (5, 1), (5, 2), (7, 1), (7, 2)])
@pytest.mark.parametrize("width", [7, 29, 47])
def test_depthwise_lines_of_every_tile(isa, taps, stride, width):
    arguments = {"strides": stride, "pads": [1, taps // 2, 1, 2], "groups": 70, "add_residual": width > 40}
    check(float_conv((2, 3, width, 70), 70, (2, taps), clamp=(-2.0, 9.0), **arguments))


def test_depthwise_over_an_image_one_pixel_wide(isa):
    check(float_conv((2, 45, 1, 5), 5, (5, 1), strides=[2, 3], pads=[3, 0, 1, 0], groups=5))
