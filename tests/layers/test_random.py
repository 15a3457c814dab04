"""Seeded sweeps over every size and argument at once. BYTEMILL_TEST_SWEEPS=20 makes them 20 times as long."""

import os

import pytest

from . import draws
from .harness import check

LENGTH = float(os.environ.get("BYTEMILL_TEST_SWEEPS", "1"))


def seeds(**counts):
    return pytest.mark.parametrize(("op", "seed"), [(op, n) for op in counts for n in range(int(counts[op] * LENGTH))])


@seeds(
    conv=700,
    conv_of_small_weights=200,
    conv_of_small_inputs=200,
    float_conv=100,
    gemm=150,
    sequence_pool=100,
    max_pool=150,
    average_pool=150,
)
def test_matches_the_reference(op, seed):
    check(getattr(draws, op)(seed))


@seeds(conv=150, conv_of_small_weights=40, conv_of_small_inputs=40, float_conv=40, max_pool=20)
def test_the_largest_strides_pads_and_dilations(op, seed):
    check(getattr(draws, op)(seed, draws.far_window))
