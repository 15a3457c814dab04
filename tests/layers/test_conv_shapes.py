"""Conv at sizes below, at and above every tile, and at the far ends of its geometry."""

import itertools
import math

import pytest

from .geometry import each_unusual_geometry
from .harness import check
from .trials import conv

PIXELS = [*range(1, 14), 15, 16, 17, 31, 33]
CHANNELS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65, 96, 127, 128, 129]
# Channels in, channels out and groups.
FAMILIES = {
    "dense": (20, 70, 1),
    "stem": (3, 24, 1),
    "groups_of_4": (68, 68, 17),
    "groups_of_8": (72, 72, 9),
    "groups_of_16": (80, 80, 5),
    "uneven_groups": (18, 33, 3),
    "depthwise": (70, 70, 70),
    "thin_depthwise": (16, 16, 16),
    "multiplier": (11, 33, 11),
}
each_family = pytest.mark.parametrize("family", FAMILIES)


def check_both_epilogues(shape, outputs, kernel, **arguments):
    """int32 shows every bit of the sums; bytes with a residual take the narrowing loads and stores."""
    check(conv(shape, outputs, kernel, output_dtype="int32", **arguments))
    check(conv(shape, outputs, kernel, post_ops=["sum"], **arguments))


def check_family(family, shape, kernel, **arguments):
    channels, outputs, groups = FAMILIES[family]
    check_both_epilogues((*shape, channels), outputs, kernel, groups=groups, **arguments)


@each_family
@pytest.mark.parametrize("stride", [1, 2])
def test_every_row_length(family, stride):
    for pixels in PIXELS:
        check_family(family, (1, 2, pixels * stride), (3, 3), pads=1, strides=stride)


@each_family
def test_every_column_height(family):
    for pixels in range(1, 14):
        check_family(family, (1, pixels, 3), (3, 3), pads=1)


@pytest.mark.parametrize("outputs", [5, 16, 32, 48, 64, 70])
def test_every_row_count_of_a_fully_connected_layer(outputs):
    for rows in PIXELS:
        check_both_epilogues((rows, 37), outputs, ())


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("count", CHANNELS)
def test_every_dense_channel_count(kernel, count):
    check_both_epilogues((1, 3, 5, count), 17, (kernel, kernel), pads=kernel // 2)
    check_both_epilogues((1, 3, 5, 12), count, (kernel, kernel), pads=kernel // 2)


@pytest.mark.parametrize("channels", CHANNELS)
def test_every_depthwise_channel_count(channels):
    for kernel, stride in ((3, 1), (3, 2), (5, 1)):
        check_both_epilogues((1, 5, 11, channels), channels, (kernel, kernel), groups=channels, pads=1, strides=stride)


@pytest.mark.parametrize("width", [2, 3, 4, 5, 8, 12, 16, 24, 32, 33])
def test_every_group_count(width):
    for groups in (2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33):
        check_both_epilogues((1, 2, 7, groups * width), groups * width, (3, 3), groups=groups, pads=1)


@each_family
def test_every_kernel_size(family):
    for kernel in [(1, 1), (2, 2), (4, 4), (5, 5), (7, 7), (1, 7), (7, 1), (2, 3), (9, 8)]:
        check_family(family, (1, 9, 10), kernel, pads=[0, 1, 2, 0])


@each_family
@each_unusual_geometry
def test_unusual_geometry(family, shape, kernel, arguments):
    check_family(family, shape, kernel, **arguments)


@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "arguments"),
    [
        ((1, 224, 224, 3), 64, (7, 7), {"strides": 2, "pads": 3}),
        ((1, 56, 56, 64), 256, (1, 1), {}),
        ((1, 28, 28, 128), 128, (3, 3), {"pads": 1}),
        ((1, 7, 7, 512), 512, (3, 3), {"pads": 1}),
        ((2, 7, 7, 2048), 512, (1, 1), {}),
        ((1, 56, 56, 128), 128, (3, 3), {"pads": 1, "groups": 32}),
        ((1, 7, 7, 1024), 1024, (3, 3), {"pads": 1, "groups": 32}),
        ((1, 112, 112, 32), 32, (3, 3), {"pads": 1, "groups": 32}),
        ((1, 112, 112, 96), 96, (3, 3), {"pads": 1, "groups": 96, "strides": 2}),
        ((1, 7, 7, 1152), 1152, (5, 5), {"pads": 2, "groups": 1152}),
        ((1, 2048), 1000, (), {}),
        ((3, 30001), 70, (), {}),
    ],
    ids=str,
)
def test_layers_of_real_networks(shape, outputs, kernel, arguments):
    check(conv(shape, outputs, kernel, post_ops=["sum", "relu"], **arguments))


@each_family
def test_every_mix_of_padded_sides(family):
    for pads in itertools.product((0, 2), repeat=4):
        channels, outputs, groups = FAMILIES[family]
        check(conv((2, 4, 7, channels), outputs, (3, 3), groups=groups, pads=pads, input_dtype="int8"))


@pytest.mark.parametrize(("width", "arguments"), [(99, {"strides": 2}), (1, {"pads": 1})], ids=str)
def test_a_narrow_layer_counts_more_work_than_its_products(isa, width, arguments):
    """Its vectors are mostly idle, and a server bounds a request's time by its work."""
    plan = conv((1, 99, width, 1), 1, (3, 3), **arguments).build().plan((1, 99, width, 1))
    assert plan.work > 9 * math.prod(plan.output_shape)


@pytest.mark.parametrize("channels", [32, 48, 65, 72, 96, 116, 144, 160])
@pytest.mark.parametrize("stride", [2, 3])
def test_strided_depthwise_pixels_that_share_a_vector(channels, stride):
    for width, dilation in itertools.product((1, 2, 5, 8, 19, 26), (1, 2)):
        window = {"pads": [1, 3, 1, 2], "strides": [2, stride], "dilations": [1, dilation]}
        check_both_epilogues((2, 5, width, channels), channels, (3, 3), groups=channels, input_dtype="int8", **window)
