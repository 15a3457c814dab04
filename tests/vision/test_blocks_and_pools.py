"""DepthToSpace, SpaceToDepth, Tile, CenterCropPad, the Lp pools, and a max pool's indices."""

import random

import numpy as np
import pytest

import bytemill
from tests.graph.onnx_files import actions, assert_agrees, ints, load, model_of, normal
from tests.vision.checks import Live, by_reference, check, node_model


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
@pytest.mark.parametrize("block", [1, 2, 3])
def test_depth_to_space_and_back(mode, block):
    x = normal(2, 5 * block**2, 3, 4)
    (y,) = check(*node_model("DepthToSpace", Live(x, free=True), blocksize=block, mode=mode), tolerance=0).values()
    check(*node_model("SpaceToDepth", Live(y, free=True), opset=28, blocksize=block, mode=mode), [x], tolerance=0)


@pytest.mark.parametrize(
    "op", ['DepthToSpace<blocksize=2, mode="CRD">', "DepthToSpace<blocksize=2>", "SpaceToDepth<blocksize=2>"]
)
def test_blocks_move_in_one_copy_between_layers(op):
    text = f"(float[N,1,H,W] x) => (float[] y) {{ c = Conv(x, first)  m = {op}(c)  y = Conv(m, last) }}"
    model = model_of(text, first=normal(8, 1, 1, 1), last=normal(1, 2 if op.startswith("Depth") else 32, 1, 1))
    feeds = {"x": normal(2, 1, 4, 6)}
    first, *between, _ = (action.split()[0] for action in actions(assert_agrees(model, feeds), feeds))
    assert (first, between) == ("float_conv", ["transpose"])


@pytest.mark.parametrize("pixels", [4, 7, 16, 259, 1030])
@pytest.mark.parametrize("channels", [4, 5, 21, 32, 67])
def test_between_planes_and_pixels(channels, pixels):
    for x in (normal(2, channels, pixels), normal(2, pixels, channels)):
        check(*node_model("Transpose", Live(x), perm=[0, 2, 1]), [x.swapaxes(1, 2)], tolerance=0)


def test_an_image_that_blocks_do_not_divide_is_refused():
    model, feeds = node_model("SpaceToDepth", Live(normal(1, 1, 5, 4), free=True), blocksize=2)
    with pytest.raises(bytemill.InvalidArgument, match="cannot reshape"):
        load(model).run(feeds)


@pytest.mark.parametrize("repeats", [(1, 1, 1), (2, 3, 2), (1, 4, 1), (3, 0, 1)])
@pytest.mark.parametrize("x", [Live(normal(2, 1, 3)), Live(normal(2, 1, 3) > 0, free=True), normal(2, 1, 3)])
def test_tile(x, repeats):
    check(*node_model("Tile", x, ints(*repeats)), [np.tile(getattr(x, "values", x), repeats)], tolerance=0)


def test_tile_by_the_batch_size():
    text = """(float[N,2,3] x) => (float[] y) {
        n = Shape<end=1>(x)  repeats = Concat<axis=0>(n, ones)  t = Tile(token, repeats)  y = Concat<axis=1>(t, x)
    }"""
    model = model_of(text, ones=ints(1, 1), token=normal(1, 1, 3))
    assert assert_agrees(model, {"x": normal(1, 2, 3)}, {"x": normal(4, 2, 3)}).batching == "rows"


@pytest.mark.parametrize("size", [(3, 9), (6, 5), (9, 2), (7, 8)])
def test_center_crop_pad_at_any_size(size):
    model = node_model("CenterCropPad", Live(normal(2, *size), free=True), ints(6, 5), axes=[1, -1])
    check(*model, by_reference, tolerance=0)


def window(draw, rank):
    def each(*choices):
        return [draw.choice(choices) for _ in range(rank)]

    options = {"kernel_shape": each(2, 3), "strides": each(1, 2), "dilations": each(1, 1, 2), "pads": each(0, 1) * 2}
    return each(5, 6, 7), options | {"ceil_mode": draw.randrange(2)}


@pytest.mark.parametrize("seed", range(24))
def test_lp_pools(seed):
    sizes, options = window(random.Random(seed), 1 + seed % 3)
    x, p = Live(normal(2, 5, *sizes), free=seed % 2), 1 + seed % 4
    check(*node_model("LpPool", x, p=p, opset=18, **options), everywhere=seed < 4)
    check(*node_model("GlobalLpPool", x, p=p, opset=18), everywhere=seed < 4)


@pytest.mark.parametrize("seed", range(24))
def test_max_pool_indices_take_the_first_of_equals(seed):
    sizes, options = window(random.Random(seed), 1 + seed % 3)
    x = np.rint(normal(2, 3 if seed % 5 else 70, *sizes)).astype(np.float32 if seed % 4 else np.int8)
    model = node_model("MaxPool", Live(x, free=True), outputs=2, storage_order=seed % 2, **options)
    check(*model, tolerance=0, everywhere=seed % 5 == 0)


def test_the_index_of_a_nan_is_that_of_the_pooled_value():
    x = np.array([[[1, np.nan, 3, -np.inf, -np.inf, -np.inf]]], np.float32)
    model, feeds = node_model("MaxPool", Live(x), outputs=2, kernel_shape=[3], strides=[3])
    values, indices = load(model).run(feeds).values()
    np.testing.assert_array_equal(x.ravel()[indices], values)
    assert indices.ravel().tolist() == [1, 3]


def test_unpooling_puts_each_maximum_back():
    text = """(float[N,3,H,W] x) => (float[] y) {
        p, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)  shape = Shape(x)
        y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(p, i, shape)
    }"""
    assert assert_agrees(model_of(text), {"x": normal(2, 3, 4, 6)}, {"x": normal(1, 3, 5, 7)}).batching is None


@pytest.mark.parametrize("index", [-1, 4, 2**62])
def test_an_index_outside_the_unpooled_image_is_refused(index):
    operands = Live(normal(1, 1, 2)), Live(ints(0, index).reshape(1, 1, 2))
    model, feeds = node_model("MaxUnpool", *operands, kernel_shape=[2], strides=[2])
    with pytest.raises(bytemill.InvalidArgument, match=f"index {index} is outside"):
        load(model).run(feeds)
