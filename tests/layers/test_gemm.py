"""GemmF16: one chain of fused multiply-adds for each result, whatever the tile."""

from functools import partial

import numpy as np
import pytest

from bytemill._native import lib

from .harness import Trial, check
from .trials import gemm
from .values import seeded, signed_zeros, with_edge_floats

ALL_HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16)
FINITE_HALVES = ALL_HALVES[np.isfinite(ALL_HALVES)]


@pytest.mark.parametrize("rows", [*range(34), 47, 48, 49, 63, 64, 65, 127, 128, 130])
def test_every_row_count(rows):
    check(gemm(rows, 19, 150, beta=0.5, relu=True))


@pytest.mark.parametrize("rows", [1, 2, 3, 7, 13])
def test_every_column_count(rows):
    for columns in (1, 2, *(tile + step for tile in (8, 16, 32, 48, 64, 128, 192, 256) for step in (-1, 0, 1))):
        check(gemm(rows, 9, columns, beta=1.0))


@pytest.mark.parametrize("splits", [False, True])
def test_one_row_on_cpus_that_split_wide_vectors_and_on_the_others(splits, request):
    request.addfinalizer(partial(lib.bm_assume_split_vectors, lib.bm_splits_vectors()))
    lib.bm_assume_split_vectors(splits)
    for columns in (63, 64, 65, 127, 128, 129, 1000):
        check(gemm(1, 300, columns, beta=0.5, relu=True))


@pytest.mark.parametrize("rows", [1, 5, 40])
@pytest.mark.parametrize("input_dtype", ["float32", "float16"])
def test_every_depth(rows, input_dtype):
    for depth in (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 127, 129, 255, 256, 257, 513):
        check(gemm(rows, depth, 18, input_dtype=input_dtype))


@pytest.mark.parametrize(
    "sizes", [(1, 2048, 1000), (3, 5000, 70), (70, 2100, 66), (1100, 40, 130), (30, 30, 4100)], ids=str
)
def test_blocking_keeps_the_order_of_the_sum(sizes):
    check(gemm(*sizes, beta=-1.5, relu=True))


def test_every_finite_half_as_a_weight():
    check(Trial("GemmF16", {"weight": FINITE_HALVES[None]}, (np.array([[1.0], [-1e-35]], np.float32),)))


def test_every_half_as_an_input():
    arguments = {"weight": np.ones((1, 1), np.float16), "input_dtype": "float16"}
    check(Trial("GemmF16", arguments, (ALL_HALVES[:, None],)))


@pytest.mark.parametrize("towards", [-np.inf, None, np.inf])
def test_weights_at_and_beside_every_tie_round_to_the_nearest_half(towards):
    halves = np.unique(FINITE_HALVES).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    weight = ties if towards is None else np.nextafter(ties, np.float32(towards))
    check(Trial("GemmF16", {"weight": weight[None]}, (np.ones((1, 1), np.float32),)))


@pytest.mark.parametrize("scale", [1.0, 2.0**-103, 2.0**100])
def test_each_step_rounds_once(scale):
    """Products that land a hair from a tie, where a float64 sum followed by a cast goes wrong."""
    weights = np.arange(1025, 2048, 8, dtype=np.float32) / 1024
    a = np.stack([np.ones_like(weights), np.float32(2.0**-24) / weights], axis=1) * np.float32(scale)
    weight = np.stack([np.ones_like(weights), weights])
    trial = Trial("GemmF16", {"weight": weight}, (np.concatenate([a, -a]),))
    assert ((trial.inputs[0].astype(np.float64) @ weight).astype(np.float32) != trial.expected).any()
    check(trial)


@pytest.mark.parametrize("rows", [1, 6, 29])
@pytest.mark.parametrize("scale", [1e-44, 1e-39, 1e36])
def test_subnormal_and_overflowing_sums(rows, scale):
    trial = gemm(rows, 40, 70, bias=None)
    check(trial.fed(trial.inputs[0] * np.float32(scale)))


@pytest.mark.parametrize("relu", [False, True])
def test_nan_and_infinity_stay_in_their_own_rows(relu):
    trial = gemm(40, 21, 70, beta=2.0, relu=relu)
    check(trial.fed(*(with_edge_floats(seeded(relu), x, share=0.05) for x in trial.inputs)))


@pytest.mark.parametrize("depth", [1, 3, 5])
def test_a_negative_zero_survives_every_step(depth):
    rng, a = seeded(depth), np.full((7, depth), -1e-45, np.float32)
    trial = Trial("GemmF16", {"weight": np.full((depth, 33), 0.25, np.float16), "relu": True}, (a,))
    assert np.signbit(trial.expected).all()
    check(trial)
    check(trial.changed(beta=1.0, bias=signed_zeros(rng, 33)).fed(a, signed_zeros(rng, (7, 33))))
