"""GridSample, AffineGrid, RoiAlign and MaxRoiPool."""

import numpy as np
import pytest

import bytemill
from tests.graph.onnx_files import assert_agrees, ints, load, model_of, normal, run_everywhere
from tests.vision.checks import Live, assert_rows_are_alone, by_reference, check, floats, node_model

MODES, PADDINGS = ["nearest", "linear", "cubic"], ["zeros", "border", "reflection"]


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("mode", MODES)
def test_grid_sample(mode, padding, align_corners):
    options = {"mode": mode, "padding_mode": padding, "align_corners": align_corners}
    for channels in (1, 3, 85):
        operands = Live(normal(2, channels, 5, 7), free=True), Live(normal(2, 6, 9, 2, scale=1.5), free=True)
        check(*node_model("GridSample", *operands, **options))
    for sizes in [(5,), (3, 4, 2)]:
        grid = np.random.default_rng(0).uniform(-1, 1, (2, *[2] * len(sizes), len(sizes))).astype(np.float32)
        check(*node_model("GridSample", Live(normal(2, 2, *sizes)), Live(grid), **options), by_reference)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("height", [0, 1, 3])
def test_a_wild_grid_reads_only_the_image(mode, padding, height):
    wild = floats(np.nan, np.inf, -np.inf, 3e38, -1e10, 4e9)
    grid = np.stack(np.meshgrid(wild, wild), -1)[None]
    x = np.ones((1, 5, height, 4), np.float32)
    y = run_everywhere(*node_model("GridSample", Live(x), Live(grid), mode=mode, padding_mode=padding))["y0"]
    np.testing.assert_array_equal(y, np.full((1, 5, 6, 6), padding != "zeros" and height > 0, np.float32))


@pytest.mark.parametrize("align_corners", [0, 1])
def test_a_spatial_transformer_at_any_size(align_corners):
    text = f"""(float[N,3,H,W] x, float[N,2,3] theta) => (float[] y) {{
        size = Shape(x)  grid = AffineGrid<align_corners={align_corners}>(theta, size)
        y = GridSample<align_corners={align_corners}>(x, grid)
    }}"""
    requests = [{"x": normal(n, 3, h, w), "theta": normal(n, 2, 3)} for n, h, w in [(1, 4, 5), (3, 90, 70), (2, 2, 9)]]
    assert_agrees(model_of(text), *requests, tolerance=1e-4)
    run_everywhere(model_of(text), requests[1])
    assert_rows_are_alone(model_of(text), requests[1])


def boxes(count, reach):
    corners = np.random.default_rng(count).uniform(-reach, 40 + reach, (count, 2, 2))
    return np.sort(corners, 1).reshape(count, 4).astype(np.float32)


@pytest.mark.parametrize("samples", [0, 1, 2, 7])
@pytest.mark.parametrize("coordinates", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(mode, coordinates, samples):
    options = {"mode": mode, "coordinate_transformation_mode": coordinates, "sampling_ratio": samples}
    corners = np.concatenate([boxes(20, 8), boxes(4, 300), floats(3, 3, 3.2, 3.1)[None]])
    operands = (Live(x, free=True) for x in (normal(2, 75, 18, 20) - 1, corners, np.arange(len(corners)) % 2))
    model = node_model("RoiAlign", *operands, opset=16, output_height=3, output_width=2, spatial_scale=0.5, **options)
    check(*model, tolerance=3e-5)


def test_roi_align_before_opset_16_does_not_shift_by_half_a_pixel():
    check(*node_model("RoiAlign", Live(normal(1, 3, 40, 40)), Live(boxes(5, 0)), ints(0, 0, 0, 0, 0), opset=10))


def test_max_roi_pool():
    rois = np.column_stack([np.arange(30) % 2, boxes(30, 20)]).astype(np.float32)
    operands = Live(normal(2, 19, 18, 20) - 2), Live(rois, free=True)
    check(*node_model("MaxRoiPool", *operands, opset=21, pooled_shape=[3, 4], spatial_scale=0.5), tolerance=0)


@pytest.fixture(scope="module")
def aligner():
    operands = (Live(x, free=True) for x in (normal(1, 1, 1, 1), boxes(1, 0), ints(0)))
    return load(node_model("RoiAlign", *operands, output_height=2, output_width=2)[0])


def test_no_boxes_a_vast_box_and_a_reversed_one(aligner):
    x = np.ones((1, 3, 8, 8), np.float32)
    assert aligner.run({"x0": x, "x1": boxes(0, 0), "x2": ints()})["y0"].shape == (0, 3, 2, 2)
    corners = np.stack([floats(-2e6, -2e6, 2e6, 2e6), floats(6, 6, 1, 1)])
    np.testing.assert_allclose(aligner.run({"x0": x, "x1": corners, "x2": ints(0, 0)})["y0"], 0, atol=1e-10)


@pytest.mark.parametrize(
    ("corner", "images", "words"),
    [
        (1, [2], "outside a batch of 2"),
        (1, [-1], "in image -1"),
        (np.nan, [0], "corner"),
        (1e30, [0], "corner"),
        (1, [0, 0], "batch_indices"),
    ],
)
def test_bad_boxes(aligner, corner, images, words):
    with pytest.raises(bytemill.InvalidArgument, match=words):
        aligner.run({"x0": normal(2, 3, 4, 4), "x1": floats(0, 0, 1, corner)[None], "x2": ints(*images)})


@pytest.mark.parametrize("shape", [(1, 2, 2, 2), (2, 2, 2, 3)])
def test_a_grid_that_does_not_fit_the_image(shape):
    model, feeds = node_model("GridSample", Live(normal(2, 1, 3, 3), free=True), Live(normal(*shape), free=True))
    with pytest.raises(bytemill.InvalidArgument, match="the grid is"):
        load(model).run(feeds)
