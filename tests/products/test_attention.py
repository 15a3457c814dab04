"""The attention kernel's options, in both precisions, against float64."""

import numpy as np
import pytest

import bytemill
from bytemill.binding.attention import Scoring, plan_attention
from bytemill.binding.matrices import Matrices
from tests.layers.harness import assert_same_bits, using

from .harness import run_guarded
from .test_int16 import normal, relative_error

F = np.float32
LIMITS = {"float32": 2e-6, "int16": 6e-4}
pytestmark = pytest.mark.parametrize("precision", LIMITS)


def matrices(x, heads):
    count, rows, columns = x.shape
    return Matrices([(count, rows * columns), (heads // count, 0)], 0, rows, columns, columns * (rows > 1), 1)


def attend(precision, *operands, scale=0.3, look_back=None, look_ahead=None, fill=None, zero_for_nan=False):
    """The operands are [heads, rows, columns]. The result must have the same bits on every set and thread count."""
    scoring = Scoring(scale, look_back, look_ahead, fill, zero_for_nan, precision)
    y, results = np.empty((*operands[0].shape[:2], operands[2].shape[2]), F), []
    *views, target = (matrices(x, len(y)) for x in (*operands, y))
    for threads, edge in ((1, "start"), (5, "end")):
        for isa in bytemill.available_isas():
            with using(isa, threads):
                plan = plan_attention(
                    views, target, y.shape, scoring, distances=None, sequences=None, rotary_positions=0
                )
                results.append(run_guarded(plan, operands, edge))
            assert_same_bits(results[-1], results[0], f"{isa} with {threads} threads")
    return results[0]


def expected(q, k, v, bias=None, scale=0.3, look_back=None, look_ahead=None, fill=None):
    k, v = (x.repeat(len(q) // len(x), 0).astype(np.float64) for x in (k, v))
    scores = scale * q @ k.mT
    if bias is not None:
        scores = scores + bias if fill is None else np.where(bias == np.inf, fill, scores + bias)
    distance = np.arange(k.shape[1]) - np.arange(q.shape[1])[:, None]
    back, ahead = (np.inf if reach is None else reach for reach in (look_back, look_ahead))
    scores = np.where((distance < -back) | (distance > ahead), -np.inf, scores)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights @ v / weights.sum(-1, keepdims=True)


def check(precision, *operands, **options):
    y = attend(precision, *operands, **options)
    assert relative_error(y, expected(*operands, **options)) < LIMITS[precision]
    return y


@pytest.mark.parametrize(
    ("heads", "key_heads", "queries", "keys", "size", "value_size", "options"),
    [
        (6, 2, 13, 69, 10, 21, {}),
        (2, 2, 63, 63, 70, 70, {}),
        (2, 2, 5, 5, 3, 3, {"look_ahead": 0}),
        (1, 1, 150, 150, 32, 32, {}),
        (2, 1, 25, 1100, 16, 9, {}),
        (1, 1, 600, 600, 8, 8, {"look_ahead": 0}),
        (1, 1, 5, 530, 8, 70, {"look_ahead": 525}),
        (1, 1, 1100, 1100, 8, 8, {"look_back": 40, "look_ahead": 64}),
        (1, 1, 4, 64, 1030, 3, {"scale": -0.03}),
        (1, 1, 3, 65, 4, 513, {}),
        (3, 3, 1, 1, 1, 1, {}),
    ],
)
def test_shared_heads_windows_and_several_blocks(precision, heads, key_heads, queries, keys, size, value_size, options):
    q, k, v = normal(heads, queries, size), normal(key_heads, keys, size)[:, ::-1], normal(key_heads, keys, value_size)
    check(precision, q, k.copy(), v, **options)


def test_later_tokens_do_not_change_a_causal_prefix(precision):
    q, k, v = normal(3, 1, 540, 8)
    v[:, 530:] *= 1e6
    whole = attend(precision, q, k, v, look_ahead=0)
    for length in (1, 17, 519):
        prefix = (x[:, :length].copy() for x in (q, k, v))
        assert_same_bits(attend(precision, *prefix, look_ahead=0), whole[:, :length])


@pytest.mark.parametrize("hidden", [-1e4, np.finfo(F).min, -np.inf])
@pytest.mark.parametrize("length", [70, 515])
def test_padding_does_not_change_the_bits(precision, length, hidden):
    q, k, v = normal(1, 14, 8), *normal(2, 1, 1040, 8)
    bias = np.where(np.arange(1040) < length, 0, hidden).astype(F)[None, None]
    assert_same_bits(attend(precision, q, k, v, bias), check(precision, q, k[:, :length], v[:, :length]))
    check(precision, q, k, v, bias[..., ::-1].copy())


@pytest.mark.parametrize(("low", "hidden"), [(-2e4, -1e4), (-2e30, -1e30)])
def test_a_masked_key_still_wins_over_a_lower_score(precision, low, hidden):
    k, v, bias = (F(pair).repeat(40)[None, :, None] for pair in ([low, 0], [1, 2], [0, hidden]))
    np.testing.assert_allclose(attend(precision, F([[[1]]]), k, v, bias.mT, scale=1), [[[2]]], rtol=1e-3)


@pytest.mark.parametrize("fill", [-1e4, 0.5])
def test_a_fill_replaces_the_score(precision, fill):
    q, k, v = normal(3, 2, 70, 8)
    bias = np.where(np.tri(70, k=-1), normal(1, 70, 70), F(np.inf))
    check(precision, q, k, v, bias, fill=fill)


def test_a_query_that_sees_nothing(precision):
    q, k, v = normal(3, 1, 30, 8)
    y = attend(precision, q, k, v, look_ahead=-15)
    assert np.isnan(y[:, :15]).all() and np.isfinite(y[:, 15:]).all()
    assert_same_bits(attend(precision, q, k, v, look_ahead=-15, zero_for_nan=True), np.nan_to_num(y))
    assert not attend(precision, q, k[:, :0], v[:, :0]).any()


@pytest.mark.parametrize("size", [1e-25, 1, 1e30])
def test_equal_weights_on_equal_values_do_not_overflow(precision, size):
    """Each query's weights are parallel to each column of values, so the sums are as large as they can be."""
    q, k, v = np.zeros((1, 7, 4), F), np.ones((1, 1024, 4), F), np.tile(F([size, -size, 0]), (1, 1024, 1))
    np.testing.assert_allclose(attend(precision, q, k, v), v[:, :7], rtol=1e-3)


def test_a_nan_or_an_infinity_reaches_only_the_queries_that_use_it(precision):
    q, k, v = normal(3, 3, 70, 8)
    q[0, 3, 1], k[1, 5, 0], v[2, 7, 2] = np.nan, np.nan, np.inf
    finite = np.isfinite(attend(precision, q, k, v)).all(-1)
    assert finite[0].tolist() == [row != 3 for row in range(70)] and not finite[1:].any()
