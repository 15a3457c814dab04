"""Dynamically quantized products, and exact integer products of two tensors."""

import numpy as np
import pytest

import bytemill
from tests.encoders.nodes import integers
from tests.graph.onnx_files import actions, assert_agrees, assert_same_bits, load, model_of, normal, run_everywhere
from tests.vision.checks import Live, check, node_model

QUANTIZED = "q, s, z = DynamicQuantizeLinear(x)  i = MatMulInteger(q, w, z, zero)  f = Cast<to=1>(i)  k = Mul(s, scale)"


def product(depth, weights, body="y = Mul(f, k)", outputs="float[] y"):
    return model_of(f"(float[N,T,{depth}] x) => ({outputs}) {{ {QUANTIZED}  {body} }}", **weights)


def weights_of(dtype, depth, outputs, zero):
    return {
        "w": integers(dtype, depth, outputs),
        "zero": np.asarray(zero, dtype),
        "scale": np.abs(normal(*np.shape(zero))) / 99,
    }


def by_definition(x, w, zero, scale):
    low, high = min(x.min(), 0), max(x.max(), 0)
    step = np.float32(high - low) / np.float32(255) or np.float32(1)
    middle = np.rint(-low / step)
    steps = np.clip(np.rint(x / step) + middle, 0, 255) - middle
    return (steps.astype(np.int64) @ (w.astype(np.int64) - zero)).astype(np.float32) * (step * scale)


@pytest.mark.parametrize(
    ("dtype", "depth", "outputs", "zero"),
    [
        (np.int8, 64, 64, 0),
        (np.int8, 77, 130, [0] * 130),
        (np.uint8, 300, 70, 117),
        (np.uint8, 5, 256, range(256)),
        (np.int8, 1, 2, [-128, 127]),
    ],
)
def test_one_step_gives_the_bits_of_the_files_arithmetic(dtype, depth, outputs, zero):
    weights = weights_of(dtype, depth, outputs, zero)
    model, x = product(depth, weights), normal(2, 75, depth, scale=3) + 1
    assert_same_bits(run_everywhere(model, {"x": x}), {"y": by_definition(x, **weights)})
    loaded = load(model)
    assert (actions(loaded), loaded.batching) == ([f"dynamic matmul from {depth}"], None)
    for other in (np.abs(x[:1, :1]), -np.abs(x[:, :7]), 0 * x[:, :2], np.rint(x[:, :9] * 2) / 2):
        np.testing.assert_array_equal(loaded.run({"x": other})["y"], by_definition(other, **weights))


@pytest.mark.parametrize("odd", [np.nan, np.inf, 3e38, 1e-44])
def test_odd_values_give_what_the_separate_nodes_give(odd):
    weights, x = weights_of(np.uint8, 20, 9, 100), normal(1, 3, 20) * (odd != 1e-44)
    x[0, 1, 4], x[0, 2, 5] = odd, -odd
    separate = load(product(20, weights, outputs="float[] y, float[] f"))
    assert "extent" in actions(separate)
    fused = run_everywhere(product(20, weights), {"x": x})["y"]
    np.testing.assert_array_equal(fused, separate.run({"x": x})["y"])


def test_bias_factor_gelu_and_residual_join_the_step():
    weights = weights_of(np.uint8, 24, 24, range(100, 124)) | {"bias": normal(24), "factor": normal(24, seed=1)}
    body = "p = Mul(k, f)  b = Add(bias, p)  m = Mul(b, factor)  g = Gelu(m)  y = Add(x, g)"
    loaded = assert_agrees(product(24, weights, body), {"x": normal(2, 5, 24)}, {"x": normal(1, 0, 24)})
    assert actions(loaded) == ["dynamic matmul from 24 + gelu + residual"]


@pytest.mark.parametrize("body", ["h = Mul(k, s)  y = Mul(f, h)", "h = Mul(s, x)  y = Mul(f, h)", "y = Mul(f, scale)"])
def test_other_scaling_keeps_its_meaning(body):
    assert_agrees(product(8, weights_of(np.uint8, 8, 8, 3), body), {"x": normal(2, 5, 8)})


@pytest.mark.parametrize(
    ("a", "b", "a_zero", "b_zero"),
    [
        ((2, 3, 7, 600), (3, 600, 70), (), ()),
        ((5, 9), (9, 4), (5,), (4,)),
        ((2, 5, 9), (2, 9, 4), (2, 5, 1), (2, 1, 4)),
        ((9,), (2, 9, 4), (), ()),
        ((5, 9), (9,), (), ()),
    ],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_integer_products_of_two_tensors_are_exact(a, b, a_zero, b_zero, dtype):
    operands = [
        integers(each, *shape, seed=1)
        for each, shape in zip((np.uint8, dtype) * 2, (a, b, a_zero, b_zero), strict=True)
    ]
    left, right, left_zero, right_zero = (x.astype(np.int32) for x in operands)
    expected = (left - (left_zero[:, None] if len(a_zero) == 1 else left_zero)) @ (right - right_zero)
    check(*node_model("MatMulInteger", *map(Live, operands)), [expected], tolerance=0)
    check(*node_model("MatMulInteger", Live(operands[0]), *operands[1:]), [expected], tolerance=0, everywhere=False)


def test_the_largest_sums_are_exact_and_wrap_as_int32():
    a, b = np.full((1, 40001), 255, np.uint8), np.full((40001, 1), 255, np.uint8)
    expected = np.array([[40001 * 255 * 255]]).astype(np.int32)
    check(*node_model("MatMulInteger", Live(a), Live(b)), [expected], tolerance=0)


def test_an_integer_convolution_takes_weights_that_are_data():
    x, weights = integers(np.uint8, 2, 4, 5, 6), integers(np.uint8, 6, 2, 3, 3)
    operands = map(Live, (x, weights, np.uint8(200), np.uint8(3)))
    check(*node_model("ConvInteger", *operands, group=2, pads=[1, 0, 2, 1]), tolerance=0)


@pytest.mark.parametrize("outputs", ["float[] y", "float[] y, float[] f"], ids=["fused", "separate"])
@pytest.mark.parametrize(("weight", "zero"), [(np.uint8(255), 0), (np.uint8(0), 255), (np.int8(-128), 127)])
def test_a_dynamic_product_is_exact_up_to_the_depth_at_which_it_could_wrap(outputs, weight, zero):
    def run(depth):
        weights = {"w": np.full((depth, 1), weight), "zero": weight.dtype.type(zero), "scale": np.float32(1)}
        return load(product(depth, weights, outputs=outputs)).run({"x": np.full((1, 1, depth), 255, np.float32)})["y"]

    assert run(33025) == np.float32(33025 * 255 * (int(weight) - zero))
    with pytest.raises(bytemill.UnsupportedModel, match="could overflow int32"):
        run(33026)
