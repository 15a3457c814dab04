"""3x3 depthwise weights, balanced on AVX-512 without VNNI so that no pair of products saturates."""

import itertools

import numpy as np
import pytest

import bytemill

from .harness import Trial, assert_same_bits, check, using
from .values import seeded

EDGES = [-128, -127, -86, -85, -2, -1, 0, 1, 2, 3, 85, 86, 127]


def check_depthwise(weight, stride, balances):
    """The nine images hold each row's eight extreme inputs, and then random ones."""
    weight = np.asarray(weight, np.int8).reshape(-1, 1, 3, 3)
    x = seeded(weight.shape).integers(0, 256, (9, 3, 3, len(weight)), np.uint8)
    x[:8] = np.array(list(itertools.product([0, 255], repeat=3)))[:, None, :, None]
    arguments = {"groups": len(weight), "strides": stride, "pads": 1, "input_zero_point": 255, "output_dtype": "int32"}
    trial = Trial("Conv", {"weight": weight, **arguments}, (x,))
    check(trial)
    if "avx512" in bytemill.available_isas():
        with using("avx512"):
            layer = trial.build()
        assert ("balanced" in layer.kernel_name) == balances
        assert_same_bits(layer.unpack(), weight)


@pytest.mark.parametrize("stride", [1, 2])
def test_rows_whose_sums_lie_around_the_limit(stride):
    check_depthwise([row * 3 for row in itertools.product(EDGES, repeat=3) if row.count(-128) < 3], stride, True)


@pytest.mark.parametrize("stride", [1, 2])
def test_every_pattern_of_signs(stride):
    check_depthwise(list(itertools.product([-127, 127], repeat=9)), stride, True)


def test_weights_that_no_inverting_balances():
    stuck = [[-128, 127, -128], [-128, -127, -128], [0, 0, 0]]
    check_depthwise([np.ones((3, 3))] * 70 + [stuck], 1, False)
