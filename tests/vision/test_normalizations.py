"""InstanceNormalization, GroupNormalization, MeanVarianceNormalization and LRN."""

import numpy as np
import pytest

import bytemill
from tests.graph.onnx_files import actions, assert_agrees, ints, load, model_of, normal
from tests.vision.checks import Live, assert_rows_are_alone, check, node_model


def normalized(x, groups, gain, bias):
    rows = x.astype(float).reshape(len(x), groups, -1)
    rows = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 1e-5)
    return [(rows.reshape(x.shape).swapaxes(1, -1) * gain + bias).swapaxes(1, -1).astype(np.float32)]


@pytest.mark.parametrize(
    "shape", [(2, 1, 1000), (2, 3, 7, 5), (1, 20, 2, 3, 4), (3, 77, 9, 9), (2, 24, 120, 90), (2, 6, 1)]
)
@pytest.mark.parametrize("live", [False, True])
def test_instance_normalization(shape, live):
    x, gain, bias = normal(*shape) + 3, normal(shape[1]), normal(shape[1], seed=1)
    operands = Live(x, free=live), *((Live(gain), Live(bias)) if live else (gain, bias))
    check(*node_model("InstanceNormalization", *operands), normalized(x, shape[1], gain, bias))


@pytest.mark.parametrize("opset", [18, 21])
@pytest.mark.parametrize(("channels", "groups"), [(6, 1), (6, 2), (96, 32)])
def test_group_normalization(opset, channels, groups):
    x, count = normal(2, channels, 5, 7), groups if opset == 18 else channels
    gain, bias = normal(count), normal(count, seed=1)
    expected = normalized(x, groups, gain.repeat(channels // count), bias.repeat(channels // count))
    check(*node_model("GroupNormalization", Live(x, free=True), gain, bias, opset=opset, num_groups=groups), expected)


def test_a_small_variance_survives_a_large_mean():
    x, gain, bias = normal(1, 4, 300, 300) + 10_000, np.ones(4, np.float32), np.zeros(4, np.float32)
    check(*node_model("InstanceNormalization", Live(x), gain, bias), normalized(x, 4, gain, bias), tolerance=2e-4)


def test_the_group_norm_that_pytorch_writes_stays_channels_last():
    text = """(float[N,1,H,W] x) => (float[] y) {
        c = Conv(x, first)  g = Reshape(c, groups)  n = InstanceNormalization(g, ones, zeros)
        shape = Shape(c)  r = Reshape(n, shape)  m = Mul(r, gain)  a = Add(m, bias)  s = Sigmoid(a)  t = Mul(a, s)
        y = Conv(t, last)
    }"""
    weights = {
        "first": normal(12, 1, 3, 3),
        "last": normal(1, 12, 1, 1),
        "gain": normal(12, 1, 1),
        "bias": normal(12, 1, 1, seed=1),
    }
    model = model_of(text, groups=ints(0, 4, -1), ones=np.ones(4, np.float32), zeros=np.zeros(4, np.float32), **weights)
    loaded = assert_agrees(model, {"x": normal(1, 1, 9, 8)}, {"x": normal(3, 1, 5, 20)})
    steps = [action.split()[0] for action in actions(loaded, {"x": normal(1, 1, 9, 8)})]
    assert steps == ["float_conv", "moments", "map", "map", "float_conv"]
    assert_rows_are_alone(model, {"x": normal(3, 1, 150, 140)})


@pytest.mark.parametrize("axes", [[0, 2, 3], [2, 3], [1], [-1, 1], [0, 1, 2, 3]])
def test_mean_variance_normalization(axes):
    x = normal(3, 4, 5, 6).astype(float) + 2
    expected = (x - x.mean(tuple(axes), keepdims=True)) / x.std(tuple(axes), keepdims=True)
    model = node_model("MeanVarianceNormalization", Live(x.astype(np.float32), free=True), axes=axes)
    check(*model, [expected.astype(np.float32)])


@pytest.mark.parametrize(("size", "beta"), [(5, 0.75), (3, 0.5), (4, 0.3), (1, 2.0), (99, 1.1), (3, -0.5)])
@pytest.mark.parametrize("channels", [3, 37])
def test_lrn(size, beta, channels):
    x = normal(2, channels, 4, 5, scale=3).astype(float)
    sums = [(x[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] ** 2).sum(1) for c in range(channels)]
    expected = x / (2 + 0.5 / size * np.stack(sums, 1)) ** beta
    model = node_model("LRN", Live(x.astype(np.float32), free=True), size=size, alpha=0.5, beta=beta, bias=2.0)
    check(*model, [expected.astype(np.float32)])


def test_channels_that_do_not_fit_are_refused_in_the_request():
    model, _ = node_model("GroupNormalization", Live(normal(1, 6, 2), free=True), normal(6), normal(6), num_groups=3)
    for channels in (4, 9):
        with pytest.raises(bytemill.InvalidArgument):
            load(model).run({"x0": normal(1, channels, 2)})
