"""SequencePool."""

import numpy as np
import pytest

from .draws import SEQUENCE_MODES
from .harness import check
from .trials import sequence_pool
from .values import seeded, signed_zeros, with_edge_floats

pytestmark = pytest.mark.parametrize("mode", SEQUENCE_MODES)


def test_every_width(mode):
    for width in (*range(19), *(tile + step for tile in (24, 32, 48, 64, 128, 256, 384) for step in (-1, 0, 1))):
        check(sequence_pool(mode, [2, 0, 9, 1], width))


@pytest.mark.parametrize("width", [1, 11, 70])
def test_every_length(mode, width):
    check(sequence_pool(mode, list(range(70)), width))


@pytest.mark.parametrize("lengths", [[], [0], [0, 0, 0], [0, 5, 0], [1] * 3000, [6000], [1, 4000, 0, 1]], ids=len)
def test_unusual_sequences(mode, lengths):
    check(sequence_pool(mode, lengths, 67, pad_value=-2.5))


@pytest.mark.parametrize("pad_value", [-0.0, 0.1, -np.inf, np.nan])
def test_an_empty_sequence_gives_the_pad_value(mode, pad_value):
    check(sequence_pool(mode, [0, 2, 0], 19, pad_value=pad_value))


def test_values_that_are_not_ordinary_numbers(mode):
    rng, trial = seeded(mode), sequence_pool(mode, [1, 2, 3, 4, 9] * 4, 37)
    x, offsets = trial.inputs
    check(trial.fed(with_edge_floats(rng, x, share=0.5), offsets))
    check(trial.fed(signed_zeros(rng, x.shape), offsets))
    check(trial.fed(x * np.float32(1e-42), offsets))


def test_int32_offsets(mode):
    trial = sequence_pool(mode, [3, 0, 4], 5)
    check(trial.fed(trial.inputs[0], trial.inputs[1].astype(np.int32)))
