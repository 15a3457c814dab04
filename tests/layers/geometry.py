"""Images and windows at the far ends of what a convolution accepts. Shapes leave out the channels."""

import pytest

each_unusual_geometry = pytest.mark.parametrize(
    ("shape", "kernel", "arguments"),
    [
        pytest.param((1, 1, 1), (1, 1), {}, id="one pixel"),
        pytest.param((3, 1, 1), (7, 7), {"pads": 3}, id="one pixel under a large kernel"),
        pytest.param((2, 5, 6), (5, 6), {}, id="a kernel as large as the image"),
        pytest.param((37, 2, 2), (3, 3), {"pads": 1}, id="many tiny images"),
        pytest.param((1, 1, 2500), (1, 3), {"pads": [0, 1, 0, 1]}, id="one long row"),
        pytest.param((1, 1500, 1), (3, 3), {"pads": 1}, id="one long column"),
        pytest.param((1, 70, 90), (3, 3), {"pads": 1}, id="a large image"),
        pytest.param((1, 150), (101,), {"pads": 20}, id="a long kernel"),
        pytest.param((2, 4, 5, 6), (3, 3, 3), {"pads": 1, "strides": [2, 1, 2]}, id="three axes"),
        pytest.param((1, 2, 3), (3, 3), {"pads": 17}, id="mostly padding"),
        pytest.param((1, 2, 3), (1, 1), {"pads": [0, 9, 4, 0]}, id="a padded pointwise layer"),
        pytest.param((2, 9, 9), (1, 1), {"strides": 2}, id="a strided pointwise layer"),
        pytest.param((1, 1, 1), (2, 2), {"pads": 3, "strides": 4}, id="no window meets the image"),
        pytest.param((1, 23, 29), (2, 3), {"strides": [7, 5]}, id="strides longer than the kernel"),
        pytest.param((2, 4, 5), (3, 3), {"strides": 10**6}, id="a huge stride"),
        pytest.param((1, 9, 11), (3, 3), {"dilations": 12, "pads": 12}, id="dilation beyond the image"),
        pytest.param((1, 19, 21), (3, 3), {"dilations": [6, 4], "pads": 6, "strides": 2}, id="dilation and stride"),
        pytest.param((1, 4, 5), (3, 3), {"dilations": 10**6, "pads": 10**6}, id="a huge dilation"),
        pytest.param((1, 4, 5), (3, 3), {"strides": 10**6, "pads": 10**6}, id="huge pads and strides"),
        pytest.param((1, 2, 2, 3), (2, 3, 3), {"dilations": 10**5, "pads": [0, *[10**5] * 5]}, id="a huge volume"),
        pytest.param((0, 5, 5), (3, 3), {}, id="an empty batch"),
        pytest.param((2, 0, 4), (3, 3), {"pads": 2}, id="an empty image with padding"),
    ],
)
