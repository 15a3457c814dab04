"""The int8 product that quantizes each row by itself."""

import numpy as np
import pytest

import bytemill
from bytemill.graph.int8_weights import quantize
from tests.graph import encoder_reference as reference
from tests.graph.onnx_files import actions, assert_same_bits, load, model_of, normal, run_everywhere


def dense(weight, scale, bias, rotation, after="y = Identity(p)", more_inputs=""):
    product = f"p = bytemill.dynamic_dense<rotation={rotation}>(x, w, s, b)"
    text = f"(float[N,{weight.shape[1]}] x{more_inputs}) => (float[] y) {{ {product} {after} }}"
    return model_of(text, w=weight, s=scale, b=bias)


def check(x, weight, rotation):
    scale, bias = abs(normal(len(weight))), normal(len(weight), seed=1)
    with np.errstate(all="ignore"):
        expected = reference.dynamic_dense(x, weight, scale, bias, rotation)
    assert_same_bits(run_everywhere(dense(weight, scale, bias, rotation), {"x": x}), {"y": expected})


def weights_of(kind, outputs, depth):
    rng = np.random.default_rng([outputs, depth])
    if kind == "converted":
        return quantize(normal(outputs, depth))[0]
    if kind == "full range":
        return rng.choice(np.int8([-128, -127, -1, 0, 77, 127]), (outputs, depth))
    return rng.choice(np.int8([-64, 64]), (outputs, 1)).repeat(depth, 1)  # the largest pairs that cannot saturate


@pytest.mark.parametrize("kind", ["converted", "full range", "largest pairs"])
@pytest.mark.parametrize(
    ("rows", "depth", "outputs", "rotation"),
    [(1, 1, 1, 1), (7, 37, 19, 1), (2, 48, 65, 16), (13, 96, 64, 32), (5, 192, 130, 64), (150, 384, 70, 128)],
)
def test_it_follows_its_formula(kind, rows, depth, outputs, rotation):
    x = normal(rows, depth) * 10 ** normal(rows, 1, scale=3)
    x[1::3, depth // 2] *= 1000  # rotated, an outlier puts a whole block at the ends of the range
    x[2::5] = abs(x[2::5])
    check(x, weights_of(kind, outputs, depth), rotation)


@pytest.mark.parametrize("size", [49, 100])
def test_sums_at_the_edge_of_16_bits_are_exact(size):
    """Eight weights of 49 take centred inputs up to 83, and of 100, which are packed unsigned, up to 40.

    Each row has another size, on either side of that.
    """
    sizes = np.arange(-128, 128, dtype=np.float32)
    x = np.repeat(sizes, 6)[:, None].repeat(32, 1)
    x[:, :2] = -128, 127  # which makes each step 1
    check(x, np.int8([[size] * 32, [-size] * 32]), 1)


@pytest.mark.parametrize("zero_point", [0, 5, 128, 200, 255])
@pytest.mark.parametrize("place", [16, 22, 62])
def test_neighbours_at_the_edge_of_saturating_are_exact(zero_point, place):
    """Two neighbouring inputs near the limits of a signed byte, alone and added up, against the largest weights."""
    near = [-129, -128, -127, -65, -64, -1, 0, 1, 63, 64, 65, 127, 128, 129]
    centre = np.clip(zero_point, 32, 223)
    pairs = (np.float32([(a, b) for a in near for b in near]) + centre).clip(0, 255) - zero_point
    x, weight = np.zeros((6 * len(pairs), 64), np.float32), np.zeros((4, 64), np.int8)
    x[:, :2] = -zero_point, 255 - zero_point  # which makes each step 1
    x[:, place : place + 2] = pairs.repeat(6, 0)  # a tile's six rows share their marks
    weight[:, place : place + 2] = [[127, 127], [-128, -128], [127, -128], [-128, 127]]
    check(x, weight, 1)


def test_the_deepest_sum_does_not_overflow():
    check(np.ones((2, 65536), np.float32) * np.float32([[1], [-1]]), np.int8([[-128], [127]]).repeat(65536, 1), 1)


@pytest.mark.parametrize("rotation", [1, 32])
def test_a_row_without_a_range_affects_no_other(rotation):
    x = normal(9, 64)
    x[1], x[2], x[3, 63], x[4, 0], x[5, 7] = 0, 1e-42, np.nan, np.inf, -np.inf
    x[6, :2] = 3e38, -3e38
    check(x, weights_of("converted", 20, 64), rotation)


def test_no_rows():
    check(normal(0, 16), weights_of("converted", 3, 16), 16)


@pytest.mark.parametrize("outputs", [64, 37])
@pytest.mark.parametrize("form", ["none", "tanh"])
def test_gelu_and_the_residual_fuse_without_changing_a_bit(outputs, form):
    weight, scale, rotation = quantize(normal(outputs, 32))
    feeds, bias = {"x": normal(11, 32), "r": normal(11, outputs)}, normal(outputs)
    after = f'g = Gelu<approximate="{form}">(p) y = Add(r, g)'
    fused = dense(weight, scale, bias, rotation, after, f", float[N,{outputs}] r")
    assert len(actions(load(fused))) == 1
    product = load(dense(weight, scale, bias, rotation)).run({"x": feeds["x"]})["y"]
    rest = load(model_of(f"(float[N,M] p, float[N,M] r) => (float[] y) {{ {after} }}"))
    assert_same_bits(run_everywhere(fused, feeds), rest.run({"p": product, "r": feeds["r"]}))


@pytest.mark.parametrize("depth", [37, 48, 384])
def test_converted_weights_give_the_float_product(depth):
    matrix, x = normal(50, depth), normal(20, depth)
    matrix[3] = 0
    weight, scale, rotation = quantize(matrix)
    y = load(dense(weight, scale, np.zeros(50, np.float32), rotation)).run({"x": x})["y"]
    assert np.linalg.norm(y - x @ matrix.T) < 0.014 * np.linalg.norm(y)
    assert abs(weight[:, : depth // 2 * 2].astype(int).reshape(50, -1, 2).sum(-1)).max() <= 128


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rotation": 8}, "rotation is 8"),
        ({"rotation": 64}, "divide the depth of 32"),
        ({"rotation": "1, bits=4"}, "attribute 'bits'"),
        ({"weight": np.zeros((4, 32), np.uint8)}, "weight is uint8"),
        ({"weight": np.zeros((4, 65537), np.int8)}, "depth up to 65536"),
        ({"scale": normal(5)}, r"weight_scale is float32 \[5\]"),
        ({"bias": normal(1)}, r"bias is float32 \[1\]"),
    ],
)
def test_refusals(change, message):
    good = {"weight": np.zeros((4, 32), np.int8), "scale": normal(4), "bias": normal(4), "rotation": 1}
    with pytest.raises(bytemill.UnsupportedModel, match=message):
        load(dense(**good | change))
