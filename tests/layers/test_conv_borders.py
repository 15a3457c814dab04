"""Dense layers that are deep enough to skip the taps that lie in the padding."""

import itertools

import pytest

from .geometry import each_unusual_geometry
from .test_conv_shapes import check_both_epilogues


@pytest.mark.parametrize("kernel", [(3, 3), (2, 5), (1, 7), (7, 1), (7, 9), (8, 8)], ids=str)
@pytest.mark.parametrize("stride", [1, 2])
def test_small_images(kernel, stride):
    pads = [size // 2 for size in kernel] * 2
    for height, width in itertools.product((1, 2, 3, 7, 10), repeat=2):
        check_both_epilogues((1, height, width, 32), 72, kernel, pads=pads, strides=stride)


@pytest.mark.parametrize("dilation", [2, 5, 12, 40])
@pytest.mark.parametrize("groups", [1, 2])
def test_dilation(dilation, groups):
    window = {"pads": dilation, "dilations": dilation, "groups": groups}
    check_both_epilogues((2, 13, 17, 70), 96, (3, 3), input_dtype="int8", **window)


@pytest.mark.parametrize(
    ("shape", "kernel", "pads"),
    [
        ((5, 9, 64), (5,), 2),
        ((1, 3, 5, 6, 32), (3, 3, 3), 1),
        ((1, 4, 4, 32), (2, 2), 5),  # windows that are all padding
        ((70, 7, 7, 32), (3, 3), 1),  # several images in a region, and a last region with fewer
        ((1, 3, 2500, 32), (3, 3), 1),  # regions within a line
        ((1, 61, 59, 36), (5, 5), 2),
    ],
    ids=str,
)
def test_regions(shape, kernel, pads):
    check_both_epilogues(shape, 65, kernel, pads=pads)


@each_unusual_geometry
def test_unusual_geometry(shape, kernel, arguments):
    check_both_epilogues((*shape, 32), 70, kernel, **arguments)
