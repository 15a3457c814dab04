"""Resize and Upsample."""

import random

import numpy as np
import pytest
from onnx import helper

import bytemill
from tests.graph.onnx_files import actions, assert_agrees, assert_same_bits, ints, load, model_of, normal
from tests.vision.checks import Live, assert_rows_are_alone, by_reference, check, floats, node_model

COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("coordinates", [*COORDINATES, "tf_half_pixel_for_nn"])
def test_nearest_picks_the_pixels_that_onnxruntime_does(coordinates, rounding):
    options = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    options["opset"] = 11 if coordinates == "tf_half_pixel_for_nn" else 19
    x = normal(1, 2, 10, 14)
    for size in [(20, 28), (7, 30), (1, 3), (25, 6), (33, 21), (39, 19)]:
        model = node_model("Resize", Live(x), floats(), floats(), ints(1, 2, *size), **options)
        check(*model, tolerance=0, everywhere=False)
    for scales in [(0.7, 1.5), (3, 0.5), (1.05, 2.3)]:
        model = node_model("Resize", Live(x, free=True), floats(), floats(1, 1, *scales), **options)
        check(*model, tolerance=0, everywhere=False)


@pytest.mark.parametrize("dtype", [np.bool, np.uint8, np.int16, np.int64, np.float64])
@pytest.mark.parametrize("channels", [1, 3, 5, 20, 70])
def test_nearest_moves_any_dtype(dtype, channels):
    x = (normal(2, 3, 4, channels) * 50).astype(np.int64).astype(dtype)
    model = node_model("Resize", Live(x), None, floats(1, 2, 3, 1))
    check(*model, expected=[x.repeat(2, 1).repeat(3, 2)], tolerance=0)


@pytest.mark.parametrize("seed", range(80))
def test_interpolation_of_any_axes(seed):
    draw = random.Random(seed)
    shape = [draw.choice([1, 2, 3, 5, 9]) for _ in range(draw.randint(0, 3))] + [draw.choice([1, 3, 16, 37])]
    axes = draw.sample(range(len(shape)), draw.randint(1, len(shape)))
    options = {
        "mode": draw.choice(["linear", "cubic"]),
        "coordinate_transformation_mode": draw.choice(COORDINATES),
        "antialias": draw.randrange(2),
        "exclude_outside": draw.randrange(2),
        "cubic_coeff_a": draw.choice([-0.5, -0.75]),
        "axes": axes,
    }
    if seed % 2:
        target = [floats(*(draw.choice([1.5, 2, 2.75] + [0.375] * (shape[axis] > 2)) for axis in axes))]
    else:
        target = [None, ints(*(draw.choice([2, 3, 7, 11]) for _ in axes))]
        if min(shape[axis] for axis in axes) * 2 >= max(shape):
            options["keep_aspect_ratio_policy"] = draw.choice(["not_larger", "not_smaller"])
    model = node_model("Resize", Live(normal(*shape), free=seed % 3 == 0), None, *target, **options)
    check(*model, expected=by_reference, tolerance=2e-5)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_keeping_the_aspect_ratio_of_free_axes(policy):
    options = {"mode": "linear", "axes": [2, 3], "keep_aspect_ratio_policy": policy}
    model, _ = node_model("Resize", Live(normal(1, 3, 4, 4), free=True), None, None, ints(16, 20), **options)
    assert_agrees(model, *({"x0": normal(1, 3, *size)} for size in [(9, 31), (40, 7), (16, 20)]))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("live", [False, True])
def test_crop_and_resize(mode, live):
    box = floats(0, 0, -0.23, 0.93, 1, 1, 0.81, 0.13)
    options = {"mode": mode, "coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.5}
    model = node_model(
        "Resize", Live(normal(2, 3, 8, 9)), Live(box) if live else box, None, ints(2, 3, 6, 9), **options
    )
    assert (check(*model, expected=by_reference)["y0"][:, :, 0] == 7.5).all()


@pytest.mark.parametrize(("fill", "steps"), [(7.4, 15), (-3.0, -6), (1e9, 245), (np.nan, 0)])
def test_a_crop_of_bytes_is_filled_with_the_quantized_value(fill, steps):
    text = """(uint8[1,4,4,8] x) => (uint8[1,4,4,8] y) {
        real = DequantizeLinear(x, scale, zero)
        cropped = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize">(real, box, , sizes)
        y = QuantizeLinear(cropped, scale, zero)
    }"""
    box, sizes = floats(0, -1, 0, 0, 1, 1, 1, 1), ints(1, 4, 4, 8)
    onnx_model = model_of(text, scale=np.float32(0.5), zero=np.uint8(10), box=box, sizes=sizes)
    resize = next(node for node in onnx_model.graph.node if node.op_type == "Resize")
    resize.attribute.append(helper.make_attribute("extrapolation_value", float(fill)))
    model = load(onnx_model)
    assert actions(model) == ["resize linear"]
    y = model.run({"x": np.full((1, 4, 4, 8), 77, np.uint8)})["y"]
    assert (y[:, :2] == 10 + steps).all()
    assert (y[:, 2:] == 77).all()


@pytest.mark.parametrize("bound", [np.nan, np.inf, -3e38])
def test_a_wild_crop_lies_outside_the_image(bound):
    options = {"mode": "cubic", "coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 2.0}
    model = node_model("Resize", Live(normal(5)), Live(floats(bound, bound)), None, ints(3), **options)
    check(*model, expected=[floats(2, 2, 2)], tolerance=0)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets(mode):
    x, scales = Live(normal(1, 2, 6, 7), free=True), floats(1, 1, 2, 1.5)
    check(*node_model("Upsample", x, opset=7, mode=mode, scales=scales.tolist()))
    check(*node_model("Upsample", x, scales, opset=9, mode=mode))
    check(*node_model("Resize", x, floats(1, 1, 0.6, 2.5), opset=10, mode=mode))


def test_sizes_and_scales_computed_from_shapes():
    text = """(float[N,3,H,W] x, float[N,3,A,B] like) => (float[] y, float[] z) {
        lead = Shape<end=2>(x)  tail = Shape<start=2>(like)  sizes = Concat<axis=0>(lead, tail)
        y = Resize<mode="linear">(x, , , sizes)
        have = Shape(x)  a = Cast<to=1>(sizes)  b = Cast<to=1>(have)  scales = Div(a, b)
        z = Resize(x, , scales)
    }"""
    sizes = [(4, 6, 8, 12), (5, 7, 13, 3), (9, 9, 9, 9), (11, 3, 14, 10)]
    assert_agrees(model_of(text), *({"x": normal(2, 3, h, w), "like": normal(2, 3, a, b)} for h, w, a, b in sizes))


def test_scores_go_channels_first_before_they_are_enlarged():
    text = """(float[N,1,H,W] x) => (float[] y) {
        c = Conv<strides=[4,4]>(x, w)  sizes = Shape<start=2>(x)  y = Resize<mode="linear", axes=[2,3]>(c, , , sizes)
    }"""
    feeds = {"x": normal(2, 1, 16, 24)}
    loaded = assert_agrees(model_of(text, w=normal(5, 1, 4, 4)), feeds)
    assert actions(loaded, feeds)[1:] == ["transpose", "resize linear"]


def test_a_constant_is_resized_at_load_with_the_same_bits():
    x, options = normal(1, 6, 5, 5), {"mode": "cubic", "antialias": 1}
    folded, _ = node_model("Resize", x, None, None, ints(1, 6, 3, 8), **options)
    live, feeds = node_model("Resize", Live(x), None, None, ints(1, 6, 3, 8), **options)
    assert actions(load(folded)) == []
    assert_same_bits(load(folded).run({}), load(live).run(feeds))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_bytes_round_and_saturate(dtype, mode):
    x = np.random.default_rng(0).integers(0, 256, (1, 5, 6, 11)).astype(dtype)
    real = by_reference(*node_model("Resize", Live(x.astype(np.float32)), None, floats(1, 2, 2, 1), mode=mode))[0]
    model = node_model("Resize", Live(x), None, floats(1, 2, 2, 1), mode=mode)
    limits = np.iinfo(dtype)
    check(*model, expected=[np.rint(real).clip(limits.min, limits.max).astype(dtype)], tolerance=0)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_threads_and_batches_change_nothing(mode):
    text = f'(float[N,60,50,16] x) => (float[] y) {{ y = Resize<mode="{mode}">(x, , scales) }}'
    model, feeds = model_of(text, scales=floats(1, 2.5, 2, 1)), {"x": normal(3, 60, 50, 16)}
    check(model, feeds)
    assert_rows_are_alone(model, feeds)


def test_an_empty_batch_runs_and_an_empty_image_is_refused():
    model, _ = node_model(
        "Resize", Live(normal(1, 1, 2, 2), free=True), None, None, ints(4, 4), axes=[2, 3], mode="linear"
    )
    assert load(model).run({"x0": normal(0, 3, 2, 2)})["y0"].shape == (0, 3, 4, 4)
    with pytest.raises(bytemill.InvalidArgument, match="empty axis"):
        load(model).run({"x0": normal(1, 3, 0, 2)})


def test_a_huge_output_is_counted_before_anything_is_allocated():
    model, feeds = node_model("Resize", Live(normal(2, 2)), None, None, ints(2, 2**40), mode="cubic")
    assert load(model).cost(feeds).memory_bytes > 2**43


@pytest.mark.parametrize(
    ("inputs", "options", "words"),
    [
        ([floats(1, 2, 2)], {}, r"must be float32 \[2\]"),
        ([floats(1, -2)], {}, "positive number"),
        ([floats(1, np.nan)], {}, "positive number"),
        ([floats(1, 2), ints(2, 4)], {}, "not both"),
        ([None, ints(2, -4)], {}, "negative size"),
        ([floats(1, 2)], {"mode": "area"}, "must be one of"),
        ([floats(1, 2)], {"coordinate_transformation_mode": "tf_crop_and_resize"}, "input 1 is missing"),
    ],
)
def test_refusals(inputs, options, words):
    with pytest.raises(bytemill.UnsupportedModel, match=words):
        load(node_model("Resize", Live(normal(2, 2)), None, *inputs, **options)[0])
