"""The int16 product: its bits, its bound and its accuracy."""

import numpy as np
import pytest

from bytemill.binding.window import Window
from tests.layers.harness import assert_same_bits

from . import int16_reference as reference
from .harness import run_everywhere

F = np.float32


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, F)


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def exactly(x, weights, bias):
    return x.astype(np.float64) @ weights.T.astype(np.float64) + bias


def check(x, weights, bias=None):
    y = run_everywhere("int16", weights, bias, x)
    assert_same_bits(y, reference.product(x, weights, np.zeros(len(weights), F) if bias is None else bias))
    return y


@pytest.mark.parametrize(
    ("rows", "outputs", "depth"),
    [
        *[(1, 1, 1), (1, 200, 37), (2, 131, 1100), (3, 70, 64), (4, 48, 15), (5, 33, 16), (7, 8, 33), (13, 17, 512)],
        *[(25, 100, 513), (150, 24, 96), (9, 5, 5000), (0, 9, 9)],
    ],
)
def test_it_matches_the_reference_and_is_as_accurate_as_float16(rows, outputs, depth):
    x, weights, bias = normal(rows, depth), normal(outputs, depth), normal(outputs)
    if not rows:
        assert run_everywhere("int16", weights, bias, x).shape == (0, outputs)
        return
    y = check(x, weights, bias)
    assert relative_error(y, exactly(x, weights, bias)) < 4e-4
    assert_same_bits(run_everywhere("int16", np.asfortranarray(weights), bias, x[-1:]), y[-1:])


@pytest.mark.parametrize("depth", [1, 2, 3, 4, 5, 16, 255, 511, 512, 1024, 70_001])
def test_rows_that_line_up_with_the_weights_do_not_overflow(depth):
    """Each row is parallel or opposite to a column, so its sum is as large as the bound allows."""
    draws = np.random.default_rng(depth)
    # Elements just above a half-step all round up, which lengthens a vector the most.
    steps = 32700 / np.sqrt(min(depth, 512))
    rounds_up = np.where(np.arange(depth) % 64, np.floor(steps) + 0.501, steps - 8)
    one_huge = np.where(np.arange(depth) == depth // 2, 1e6, 1e-3)
    four_equal = np.arange(depth) < 4  # the fewest elements with which a column reaches its full length
    directions = F([np.ones(depth), draws.choice([-1, 1], depth), normal(depth), rounds_up, one_huge, four_equal])
    x = np.concatenate([directions, -directions])
    y, exact = check(x, directions), exactly(x, directions, 0)
    np.testing.assert_allclose(np.diag(y), np.diag(exact), rtol=2e-3)
    np.testing.assert_allclose(np.diag(y[6:]), np.diag(exact[6:]), rtol=2e-3)


@pytest.mark.parametrize("depth", [3, 40, 1500])
def test_every_magnitude_keeps_its_precision(depth):
    """Here the squares of whole rows overflow or underflow in float32."""
    sizes = F([1e-30, 1e-25, 1e-20, 2**-50, 1e-10, 1, 1e10, 2**57, 1e19, 1e25, 1e30])[:, None]
    x, weights = abs(normal(len(sizes), depth)) * sizes, abs(normal(20, depth))
    np.testing.assert_allclose(check(x, weights), exactly(x, weights, 0), rtol=1e-3)
    np.testing.assert_allclose(check(weights, x), exactly(weights, x, 0), rtol=1e-3)


@pytest.mark.parametrize("depth", [1, 19, 1100])
def test_zeros_denormals_infinities_and_nan_stay_in_their_row_and_column(depth):
    largest = np.finfo(F).max
    odd = normal(10, depth)
    odd[0], odd[1], odd[2], odd[3], odd[4] = 0, -0.0, 1e-45, -1e-39, largest
    odd[5, -1], odd[6, 0], odd[7, depth // 2] = np.inf, -np.inf, np.nan
    small, bias = normal(10, depth) * F(1e-6), normal(10)
    for y in (check(odd, small, bias) - bias, (check(small, odd, bias) - bias).T):
        assert not y[:4].any()
        assert np.isnan(y[5:8]).all() and np.isfinite(y[[4, 8, 9]]).all()


def test_full_range_values():
    draws = np.random.default_rng(16)
    for _ in range(12):
        rows, outputs, depth = draws.integers(1, [20, 80, 300])
        x, weights = (draws.integers(0, 2**32, (n, depth), np.uint32).view(F) for n in (rows, outputs))
        check(np.where(np.isfinite(x), x, 0), np.where(abs(weights) < 1e-3, weights, 0), normal(outputs))


@pytest.mark.parametrize(
    ("shape", "outputs", "groups", "kernel", "strides", "pads", "dilations"),
    [
        ((2, 9, 11, 3), 20, 1, (7, 7), (2, 2), (3, 3, 3, 3), (1, 1)),
        ((1, 8, 8, 2), 16, 1, (2, 2), (2, 2), (0, 0, 0, 0), (1, 1)),
        ((1, 5, 6, 130), 9, 1, (3, 3), (2, 1), (1, 0, 0, 1), (1, 2)),
        ((3, 7, 7, 40), 70, 1, (1, 1), (2, 2), (0, 0, 0, 0), (1, 1)),
        ((2, 6, 5, 36), 51, 3, (3, 3), (1, 1), (1, 1, 1, 1), (1, 1)),
        ((1, 400, 17), 33, 1, (5,), (1,), (2, 2), (3,)),
        ((1, 3, 4, 5, 8), 8, 2, (2, 3, 2), (1, 1, 2), (1, 1, 0, 0, 1, 1), (1, 1, 1)),
    ],
)
def test_each_window_of_a_convolution_is_a_row(shape, outputs, groups, kernel, strides, pads, dilations):
    x, weights, bias = normal(*shape), normal(outputs, shape[-1] // groups, *kernel), normal(outputs)
    window = Window(kernel, strides, pads, dilations)
    y = run_everywhere("int16", weights, bias, x, window=window, groups=groups)
    assert_same_bits(y, reference.convolution(x, weights, bias, window, groups))


@pytest.mark.parametrize(
    ("kernel", "patch", "limit"),
    [((3, 3), 2, 3e-4), ((3, 3), 4, 7e-4), ((5, 5), 2, 7e-4), ((1, 3), 4, 3e-4), ((5, 1), 4, 1e-3), ((1, 7), 2, 1e-3)],
)
def test_winograd_is_close_and_an_image_gets_the_same_bits_alone(kernel, patch, limit):
    x, weights, bias = normal(2, 13, 18, 41), normal(75, 41, *kernel), normal(75)
    x[0] *= 1e4
    window = Window(kernel, (1, 1), (kernel[0] // 2, kernel[1] // 2) * 2, (1, 1))
    y = run_everywhere("int16", weights, bias, x, window=window, patch=patch)
    for image, expected in zip(y, reference.convolution(x, weights, bias, window, 1, exactly), strict=True):
        assert relative_error(image, expected) < limit
    assert_same_bits(run_everywhere("int16", weights, bias, x[1:], window=window, patch=patch), y[1:])
