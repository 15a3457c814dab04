"""Seeded sweeps over every size and argument at once. BYTEMILL_TEST_SWEEPS=20 makes them 20 times as long."""

import os

import pytest

from . import draws
from .harness import check

LENGTH = float(os.environ.get("BYTEMILL_TEST_SWEEPS", "1"))
SEEDS = {"conv": 700, "float_conv": 100, "gemm": 150, "sequence_pool": 100, "max_pool": 150, "average_pool": 150}


@pytest.mark.parametrize(("op", "seed"), [(op, seed) for op in SEEDS for seed in range(int(SEEDS[op] * LENGTH))])
def test_matches_the_reference(op, seed):
    check(getattr(draws, op)(seed))
