"""MaxPool and AveragePool."""

import itertools
import tracemalloc
from contextlib import nullcontext

import numpy as np
import pytest

import bytemill

from .harness import Trial, assert_same_bits, check, refused
from .reference.windows import slide
from .trials import window_pool
from .values import seeded, signed_zeros, with_edge_floats

each_kind = pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
each_dtype = pytest.mark.parametrize("input_dtype", ["float32", "uint8", "int8"])


@each_kind
@each_dtype
def test_every_channel_count(kind, input_dtype):
    for channels in (1, 2, 3, *(tile + step for tile in (8, 16, 32, 64, 128, 256) for step in (-1, 0, 1))):
        check(window_pool(kind, (2, 4, 5, channels), [3, 3], input_dtype=input_dtype, pads=1))
        check(window_pool(kind, (2, 4, 5, channels), [-1, -1], input_dtype=input_dtype))


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("kernel", [1, 2, 3, 4])
def test_every_small_window_on_one_axis(ceil_mode, kernel):
    for size, stride, before, after in itertools.product((1, 4, 5, 6), (1, 2, 3), range(kernel), range(kernel)):
        if size + before + after + (stride - 1 if ceil_mode else 0) >= kernel:
            window = {"strides": stride, "pads": [before, after], "ceil_mode": ceil_mode}
            check(window_pool("MaxPool", (1, size, 3), [kernel], **window))
            check(window_pool("AveragePool", (1, size, 3), [kernel], count_include_pad=True, **window))


def test_a_ceil_mode_window_may_be_larger_than_its_input():
    x = np.float32([[[1], [2]]])
    assert bytemill.MaxPool([3], strides=2, ceil_mode=True)(x).tolist() == [[[2]]]
    assert bytemill.AveragePool([3], strides=2, ceil_mode=True, count_include_pad=True)(x).tolist() == [[[1.5]]]


@each_kind
@each_dtype
@pytest.mark.parametrize(
    ("shape", "kernel", "arguments"),
    [
        pytest.param((1, 112, 112, 64), [3, 3], {"strides": 2, "pads": 1}, id="a large image"),
        pytest.param((3, 7, 7, 2048), [-1, -1], {}, id="global"),
        pytest.param((2, 3, 4, 5, 9), [-1, 2, -1], {}, id="some axes whole"),
        pytest.param((1, 1, 1, 5), [-1, -1], {}, id="one pixel"),
        pytest.param((1, 5000, 3), [7], {"pads": 3}, id="one long row"),
        pytest.param((1, 3, 3, 9), [30, 31], {"pads": 29}, id="mostly padding"),
        pytest.param((2, 4, 5, 9), [2, 2], {"strides": 10**6, "ceil_mode": True}, id="a huge stride"),
        pytest.param((0, 4, 4, 9), [2, 2], {}, id="an empty batch"),
        pytest.param((2, 4, 4, 0), [2, 2], {}, id="no channels"),
    ],
)
def test_unusual_geometry(kind, input_dtype, shape, kernel, arguments):
    check(window_pool(kind, shape, kernel, input_dtype=input_dtype, **arguments))


@each_kind
def test_a_huge_window_costs_only_what_it_holds(kind):
    whole = window_pool(kind, (1, 3, 4, 9), [-1, -1])
    huge = whole.changed(kernel=[10**6, 10**6], pads=[0, 0, 10**6 - 3, 10**6 - 4])
    np.testing.assert_array_equal(huge.build()(*whole.inputs), whole.expected)


def test_a_huge_dilation():
    check(window_pool("MaxPool", (1, 4, 5, 9), [3, 3], dilations=10**6, pads=10**6))


@each_kind
def test_values_that_are_not_ordinary_numbers(kind):
    rng, trial = seeded(kind), window_pool(kind, (2, 6, 7, 37), [2, 2], pads=1)
    check(trial.fed(with_edge_floats(rng, trial.inputs[0], share=0.6)))
    check(trial.fed(signed_zeros(rng, trial.inputs[0].shape)))
    check(trial.fed(trial.inputs[0] * np.float32(1e-42)))


@pytest.mark.parametrize("lowest", [np.float32(-np.inf), np.int8(-128), np.int8(-1), np.uint8(0)], ids=repr)
def test_padding_never_wins_a_maximum(lowest):
    x = np.full((1, 3, 3, 70), lowest)
    check(Trial("MaxPool", {"kernel": [3, 3], "pads": 2, "input_dtype": x.dtype.name}, (x,)))


@pytest.mark.parametrize(
    ("value", "zero_point"), [(np.uint8(255), 0), (np.uint8(0), 255), (np.int8(-128), 127)], ids=str
)
@pytest.mark.parametrize("side", [11, 12, 16, 17, 300])
def test_integer_sums_outgrow_16_bits(value, zero_point, side):
    x = np.full((1, side, side, 17), value)
    zero_points = {"input_zero_point": zero_point, "output_zero_point": zero_point}
    trial = Trial("AveragePool", {"kernel": [-1, -1], "input_dtype": x.dtype.name, **zero_points}, (x,))
    np.testing.assert_array_equal(trial.build()(x), x[:, :1, :1])
    if side < 100:
        check(trial)


@pytest.mark.parametrize("shape", [(1, 3000, 3000, 1), (1, 1, 17_000_000, 1)], ids=str)
def test_integer_sums_outgrow_32_bits(isa, shape):
    trial = Trial("AveragePool", {"kernel": [-1, -1], "input_dtype": "uint8"}, (np.full(shape, 254, np.uint8),))
    assert trial.build()(*trial.inputs).item() == 254


@pytest.mark.parametrize("input_dtype", ["uint8", "int8"])
@pytest.mark.parametrize("input_scale", [1.0, 3.0, 0.1, 1e-42, 1e38])
def test_integer_averages_divide_then_round_to_even_and_saturate(input_dtype, input_scale):
    scales = {"input_scale": input_scale, "input_zero_point": 100, "output_zero_point": 77}
    for kernel in ([1, 2], [2, 3], [2, 7]):
        check(window_pool("AveragePool", (1, 12, 12, 70), kernel, input_dtype=input_dtype, **scales))


def test_exactly_the_windows_that_straddle_the_input_are_refused():
    verdicts = []
    for size, stride, dilation, before, after in itertools.product((1, 3), (1, 2, 5), (2, 4, 5), range(9), (0, 4, 7)):
        trial = window_pool("MaxPool", (1, size, 1), [3], strides=stride, dilations=dilation, pads=[before, after])
        (axis,) = slide([size], [3], stride, [before, after], dilation)
        verdicts.append(axis.slack >= 0 and axis.in_input.any(axis=0).all())
        with nullcontext() if verdicts[-1] else refused("kernel"):
            assert_same_bits(trial.build()(*trial.inputs), trial.expected, trial)
    assert 50 < sum(verdicts) < len(verdicts) - 50


def test_planning_takes_no_memory_for_each_window():
    """A server plans a request before it knows whether to refuse it."""
    size = 10**7
    layer = bytemill.MaxPool([2], dilations=size + 1, pads=[size + 1, 0])
    tracemalloc.start()
    try:
        assert layer.plan((1, size, 1)).output_shape == (1, size, 1)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@each_kind
def test_a_few_channels_count_as_the_work_of_a_whole_vector(kind):
    """They take as long, and a server bounds a request's time by its work."""
    layer = getattr(bytemill, kind)([30, 30], input_dtype="uint8")
    assert layer.plan((1, 99, 99, 1)).work == layer.plan((1, 99, 99, 16)).work
