"""Inputs small enough for 16-bit sums without VNNI, among which the large ones must be found and added exactly."""

import numpy as np
import pytest

from .harness import Trial, using
from .test_conv_pairs import WITH_PAIRS, check_in_pairs
from .trials import after_a_relu, conv
from .values import seeded


def check_outliers(trial):
    check_in_pairs(trial, "outliers")


@pytest.mark.parametrize("largest", [128, 127, 100, 64, 17])
@pytest.mark.parametrize("run", [1, 4, 8])
def test_runs_on_either_side_of_the_limit(run, largest):
    """The depth allows no longer run, and so few runs are large that no shorter one pays."""
    rng, limit = seeded(run, largest), 32767 // largest
    weight = np.tile([[-largest], [min(largest, 127)]], (128, 4 * run * 25)).astype(np.int8)
    x = np.zeros((400, 25, run, 2, 2), np.uint8)
    for row in range(0, 400, 8):
        total = min(limit + rng.integers(-1, 4), 510 * run)
        values = rng.permutation(np.diff(np.linspace(0, total, 2 * run + 1).round()))
        x[row, rng.integers(25), :, rng.integers(2)] = values.reshape(run, 2)
    check_outliers(Trial("Conv", {"weight": weight, "output_dtype": "int32"}, (x.reshape(400, -1),)))


@pytest.mark.parametrize("large_rows", [slice(None), slice(0, 1), slice(-1, None), slice(100, 103)], ids=str)
@pytest.mark.parametrize("weight", [-128, 127])
def test_rows_of_the_largest_input_among_zeros(weight, large_rows):
    x = np.zeros((301, 96), np.uint8)
    x[large_rows] = 255
    check_outliers(Trial("Conv", {"weight": np.full((70, 96), weight, np.int8), "output_dtype": "int32"}, (x,)))


@pytest.mark.parametrize("vector_bytes", [32, 64])
def test_more_outliers_than_the_sample_showed(vector_bytes):
    """Every eleventh vector is sampled, and only those are small."""
    x = np.full((66 * 128 // vector_bytes, 11, vector_bytes), 255, np.uint8)
    x[:, 0] = 0
    check_outliers(conv((726, 128), 40, (), output_dtype="int32", input_zero_point=0).fed(x.reshape(726, 128)))


@pytest.mark.parametrize("deviation", [5, 25, 60, 400])
@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "arguments"),
    [
        ((1, 300), 200, (), {"output_dtype": "int32"}),
        ((2, 9, 11, 128), 150, (1, 1), {"input_dtype": "int8", "post_ops": ["sum", "relu"]}),
        ((1, 60, 61, 96), 24, (1, 1), {}),
        ((1, 9, 11, 64), 33, (1, 1), {"strides": 2, "weight_dtype": "uint8", "weight_zero_point": 128}),
        ((1, 8, 8, 96), 96, (3, 3), {"groups": 2, "strides": 2, "pads": 1, "output_dtype": "int32"}),
        ((2, 7, 7, 64), 130, (3, 3), {"pads": 1, "input_dtype": "int8", "output_dtype": "int32"}),
        ((1, 20, 22, 100), 70, (3, 3), {"pads": 1, "input_dtype": "int8", "output_dtype": "int32"}),
        ((1, 14, 14, 300), 70, (3, 3), {"pads": 1}),
        ((1, 4, 12, 12, 44), 64, (3, 3, 3), {"pads": 1}),
        ((1, 40, 128), 70, (5,), {"dilations": 9, "pads": 30, "output_dtype": "int32"}),
    ],
    ids=str,
)
def test_windows_and_sizes_of_input(shape, outputs, kernel, arguments, deviation):
    check_outliers(after_a_relu(conv(shape, outputs, kernel, **arguments), deviation))


@pytest.mark.parametrize("input_dtype", ["uint8", "int8"])
@pytest.mark.parametrize("rows", [1, 2, 5, 9, 70])
def test_a_fully_connected_layer_with_any_zero_point(rows, input_dtype):
    trial = conv((rows, 260), 70, (), input_dtype=input_dtype, output_dtype="int32")
    check_outliers(trial)
    check_outliers(trial.fed(*after_a_relu(trial, 20).inputs))


@pytest.mark.parametrize("isa", WITH_PAIRS)
@pytest.mark.parametrize("kernel", [(1, 1), (3, 3)])
def test_full_range_weights_pack_into_half_the_bytes(isa, kernel):
    trial = conv((1, 3, 3, 1024), 256, kernel)
    with using(isa):
        assert after_a_relu(trial, 10).build().packed_bytes < 0.52 * trial.build().packed_bytes
