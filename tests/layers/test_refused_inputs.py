"""Calls that do not fit the layer are refused, naming the input at fault."""

import numpy as np
import pytest

import bytemill

from . import trials
from .harness import assert_same_bits, refused
from .trials import SMALL

each_layer = pytest.mark.parametrize("trial", SMALL.values(), ids=SMALL)
WITH_ADDEND = {name: SMALL[name] for name in ("dense", "gemm", "float_conv")}


def assert_refused_then_usable(trial, index, bad_values):
    layer = trial.build()
    for bad in bad_values:
        with refused(rf"\b{layer.inputs[index].name}\b"):
            layer(*trial.inputs[:index], bad, *trial.inputs[index + 1 :])
        # Again once a plan for the right shape exists, which a fast path might trust.
        assert_same_bits(layer(*trial.inputs), trial.expected)


@each_layer
def test_a_wrong_dtype_is_not_cast(trial):
    for index, x in enumerate(trial.inputs):
        others = [np.dtype(name) for name in ("uint8", "int8", "float16", "float32", "float64", "bool", "object")]
        others = [dtype for dtype in (*others, x.dtype.newbyteorder()) if dtype != x.dtype]
        assert_refused_then_usable(trial, index, [np.zeros(x.shape, dtype) for dtype in others])


@each_layer
def test_what_is_not_an_array(trial):
    for index in range(len(trial.inputs)):
        assert_refused_then_usable(trial, index, [None, "text", 1.0, [[1.5], []]])


@each_layer
def test_a_wrong_rank(trial):
    for index, x in enumerate(trial.inputs):
        assert_refused_then_usable(trial, index, [x[None], x[0, ...], x.reshape(-1)[0, ...]])


@pytest.mark.parametrize(
    "trial", [trial for trial in SMALL.values() if "weight" in trial.arguments], ids=lambda t: t.kind
)
def test_a_wrong_channel_count(trial):
    x = trial.inputs[0]
    assert_refused_then_usable(trial, 0, [x[..., 1:], x[..., :0], np.concatenate([x, x], axis=-1)])


@pytest.mark.parametrize("trial", WITH_ADDEND.values(), ids=WITH_ADDEND)
def test_a_residual_is_not_broadcast(trial):
    residual = trial.inputs[1]
    assert_refused_then_usable(trial, 1, [residual[:1], residual[..., :1], residual.swapaxes(0, 1)])


@pytest.mark.parametrize(
    ("name", "addend"), [("stem", "residual"), ("gemm_of_halves", "c"), ("float_depthwise", "residual")]
)
def test_a_residual_that_the_layer_does_not_add(name, addend):
    with refused(rf"\b{addend}\b"):
        SMALL[name].build()(*SMALL[name].inputs, SMALL[name].expected)


WINDOWED = {
    "Conv": lambda **window: bytemill.Conv(np.ones((1, 1, 3), np.int8), **window),
    "FloatConv": lambda **window: bytemill.FloatConv(np.ones((1, 1, 3), np.float32), **window),
    "MaxPool": lambda **window: bytemill.MaxPool([3], **window),
    "AveragePool": lambda **window: bytemill.AveragePool([3], **window),
}


def run_on_row(layer, length):
    return layer(np.zeros((1, length, 1), layer.inputs[0].dtype))


@pytest.mark.parametrize("make", WINDOWED.values(), ids=WINDOWED)
@pytest.mark.parametrize(("length", "window"), [(2, {}), (0, {}), (2, {"strides": 2}), (1, {"pads": [0, 1]})], ids=str)
def test_a_kernel_larger_than_the_padded_input(make, length, window):
    with refused("kernel"):
        run_on_row(make(**window), length)


@pytest.mark.parametrize("kind", ["Conv", "FloatConv", "MaxPool"])
def test_a_kernel_that_dilation_makes_too_large(kind):
    assert run_on_row(WINDOWED[kind](dilations=2), 5).shape == (1, 1, 1)
    with refused("kernel"):
        run_on_row(WINDOWED[kind](dilations=2), 4)


@pytest.mark.parametrize(
    ("kind", "length", "arguments"),
    [
        *((kind, 4, {"kernel": [2], "pads": pads}) for kind in ("MaxPool", "AveragePool") for pads in ([2, 0], [0, 2])),
        *((kind, 0, {"kernel": [-1]}) for kind in ("MaxPool", "AveragePool")),
        ("AveragePool", 4, {"kernel": [2], "pads": 2, "count_include_pad": True}),
        ("AveragePool", 0, {"kernel": [2], "pads": 1}),
        ("MaxPool", 1, {"kernel": [2], "pads": 1, "dilations": 2}),
        ("MaxPool", 2, {"kernel": [2], "pads": 3, "dilations": 3}),  # only the middle window misses
    ],
    ids=str,
)
def test_a_pooling_window_with_no_input_element(kind, length, arguments):
    with refused("window|kernel"):
        run_on_row(getattr(bytemill, kind)(**arguments), length)


@pytest.mark.parametrize("mode", ["sum", "max", "last"])
def test_offsets_must_run_from_zero_to_the_rows_without_decreasing(isa, mode):
    offsets = [
        [],
        [0],
        [1, 3],
        [0, 2],
        [0, 4],
        [-1, 3],
        [0, 2, 1, 3],
        [0, 9, 3],
        [0, -5, 3],
        [0, 2**62, 3],
        [0, 2**32 + 3],
    ]
    assert_refused_then_usable(trials.sequence_pool(mode, [1, 2], 5), 1, [np.array(each, np.int64) for each in offsets])


def test_an_output_that_no_machine_could_hold():
    layer = bytemill.Conv(np.ones((1, 1, 1, 1), np.int8), pads=10**9)
    with pytest.raises(bytemill.Error, match=r"output|pads"):
        layer(np.zeros((1, 1, 1, 1), np.uint8))
