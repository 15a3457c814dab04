"""Weights small enough to stay bytes without VNNI, where a pair of products must never saturate."""

import itertools

import numpy as np
import pytest

import bytemill

from .harness import Trial, assert_same_bits, check, using
from .trials import conv, with_small_weights

WITH_PAIRS = [isa for isa in bytemill.available_isas() if isa in ("avx2", "avx512")]


def check_in_pairs(trial, kind="pairs"):
    check(trial)
    for isa in WITH_PAIRS:
        with using(isa):
            layer = trial.build()
        assert kind in layer.kernel_name
        assert_same_bits(layer.unpack(), trial.arguments["weight"])


@pytest.mark.parametrize("place", [0, 1, 2, 3, 34])
def test_every_two_weights_on_the_largest_inputs(place):
    """The other steps are zeros, so that few enough repeat."""
    weight, x = np.zeros((256 * 256, 36), np.int8), np.zeros((4, 36), np.uint8)
    weight[:, place : place + 2] = list(itertools.product(range(-128, 128), repeat=2))
    x[:, place : place + 2] = [[255, 255], [255, 0], [0, 255], [254, 255]]
    check_in_pairs(Trial("Conv", {"weight": weight, "input_zero_point": 1, "output_dtype": "int32"}, (x,)))


@pytest.mark.parametrize("large_share", [0, 0.0005])
@pytest.mark.parametrize("output_dtype", ["int32", "uint8"])
@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "arguments"),
    [
        ((1, 300), 200, (), {}),
        ((2, 9, 11, 128), 150, (1, 1), {"input_dtype": "int8"}),
        ((1, 9, 11, 67), 33, (1, 1), {"weight_dtype": "uint8", "weight_zero_point": 128}),
        ((1, 21, 20, 3), 64, (7, 7), {"strides": 2, "pads": 3}),
        ((1, 8, 8, 96), 96, (3, 3), {"groups": 2, "strides": 2, "pads": 1}),
        ((2, 7, 7, 64), 130, (3, 3), {"strides": 2, "pads": 1}),
        ((1, 40, 128), 70, (5,), {"dilations": 9, "pads": 30}),
    ],
    ids=str,
)
def test_with_and_without_repeats(shape, outputs, kernel, arguments, output_dtype, large_share):
    check_in_pairs(
        with_small_weights(conv(shape, outputs, kernel, output_dtype=output_dtype, **arguments), large_share)
    )


@pytest.mark.parametrize("isa", WITH_PAIRS)
def test_small_weights_pack_into_half_the_bytes(isa):
    trial = conv((1, 1, 1024), 256, (1,))
    with using(isa):
        assert with_small_weights(trial, 0).build().packed_bytes < 0.52 * trial.build().packed_bytes
