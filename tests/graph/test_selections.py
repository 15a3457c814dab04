"""NonZero, Compress, Unique and NonMaxSuppression, and operators whose sizes are fed with the request."""

import numpy as np
import pytest

import bytemill
from bytemill.runtime.stages import checking_costs
from tests.graph.onnx_files import actions, assert_agrees, ints, load, model_of, normal
from tests.vision.checks import Live, check, floats, node_model


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "i8", "f2", "f4", "f8"])
def test_non_zero(dtype):
    for shape in [(0,), (1,), (23,), (5, 8), (3, 0, 2), (3, 1, 4, 7)]:
        for share in (0.0, 0.1, 1.0):
            x = ((np.random.default_rng(0).random(shape) < share) * 128).astype(dtype)
            if x.dtype.kind == "f" and x.size > 1:
                x.flat[:2] = np.nan, -0.0
            expected = [np.array(np.nonzero(x), np.int64)]
            check(*node_model("NonZero", Live(x, free=True)), expected, everywhere=False)


@pytest.mark.parametrize("dtype", ["?", "i1", "i4", "i8", "u8", "f4", "f8"])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_unique(dtype, axis):
    x = (np.random.default_rng(1).integers(-1, 2, (37, 3)) * (2**61 + 1)).astype(dtype)
    x = x.T if axis == -1 else x
    y, firsts, groups, sizes = np.unique(x, True, True, True, axis)
    named = {} if axis is None else {"axis": axis}
    for is_sorted, order in ((1, np.arange(len(firsts))), (0, np.argsort(firsts))):
        expected = [y.take(order, axis), firsts[order], np.argsort(order)[groups.ravel()], sizes[order]]
        outputs = load(node_model("Unique", Live(x, free=True), outputs=4, sorted=is_sorted, **named)[0]).run({"x0": x})
        for result, wanted in zip(outputs.values(), expected, strict=True):
            np.testing.assert_array_equal(result, wanted, strict=True)


def test_unique_of_nothing_and_of_nans():
    model = load(node_model("Unique", Live(floats(1), free=True))[0])
    assert model.run({"x0": floats()})["y0"].shape == (0,)
    y = model.run({"x0": floats(np.nan, 2, -np.inf, np.nan, 2)})["y0"]
    np.testing.assert_array_equal(y, [-np.inf, 2, np.nan])


def scene(images, classes, count, seed=0):
    random = np.random.default_rng(seed)
    boxes = np.concatenate(
        [corner := random.random((images, count, 2)), corner + random.normal(0, 0.3, corner.shape)], 2
    )
    return boxes.astype(np.float32), random.normal(0, 1, (images, classes, count)).round(1).astype(np.float32)


@pytest.mark.parametrize("by_centre", [0, 1])
@pytest.mark.parametrize("most", [0, 3, 40, 2**63 - 1])
@pytest.mark.parametrize("least_score", [None, floats(0.5)])
def test_non_max_suppression(by_centre, most, least_score):
    """Scores are often equal, and corners come in either order."""
    inputs = [Live(x, free=True) for x in scene(1, 1, 1)] + [ints(most), floats(0.3), least_score]
    model, _ = node_model("NonMaxSuppression", *inputs, center_point_box=by_centre)
    scenes = [scene(2, 3, 150), scene(1, 1, 1), scene(1, 2, 33), scene(1, 2, 0)]
    assert_agrees(model, *({"x0": boxes, "x1": scores} for boxes, scores in scenes))


DETECTOR = """(float[N,6] x) => (float[] boxes, float[] scores, float[] features) {
    features = MatMul(x, w)  all_scores = Gather<axis=1>(features, four)  all_boxes = Slice(features, zero, end, one)
    good = Greater(all_scores, least)  places = NonZero(good)  flat = Squeeze(places, zero)
    b = Gather(all_boxes, flat)  s = Compress<axis=0>(all_scores, good)
    b3 = Unsqueeze(b, zero)  s3 = Unsqueeze(s, zero_one)  kept = NonMaxSuppression(b3, s3, many, overlap)
    which = Gather<axis=1>(kept, two)  kept_scores = Gather(s, which)
    count = Shape(which)  k = Min(count, end)  scores, best = TopK(kept_scores, k)
    kept_boxes = Gather(b, which)  boxes = Gather(kept_boxes, best) }"""


def detector():
    numbers = {"zero": ints(0), "one": ints(1), "end": ints(4), "zero_one": ints(0, 1), "many": ints(100)}
    scalars = {"two": np.int64(2), "four": np.int64(4), "least": np.float32(1), "overlap": np.float32(0.4)}
    return model_of(DETECTOR, w=normal(6, 5), **numbers, **scalars)


def test_the_end_of_a_detector_computes_nothing_twice():
    requests = [{"x": normal(count, 6, seed=seed)} for count in (0, 1, 5, 60) for seed in range(4)]
    loaded = assert_agrees(detector(), *requests)
    steps = actions(loaded, requests[-1])
    assert steps.count("matmul from 6") == steps.count("suppress") == 1
    assert len(loaded.profile(requests[-1])) == len(steps)
    assert loaded.batching is None
    assert [spec.shape for spec in loaded.outputs] == [(-1, 4), (-1,), (-1, 5)]


def test_a_count_never_seen_needs_no_tracing(monkeypatch):
    loaded = load(detector())
    counts = {len(loaded.run({"x": normal(count, 6)})["scores"]) for count in (60, 61)}
    monkeypatch.setattr("bytemill.runtime.schedule.Planner.trace", None)
    assert {len(loaded.run({"x": normal(count, 6)})["scores"]) for count in range(70, 90)} == counts


def test_stages_come_back_from_the_packed_cache(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(detector().SerializeToString())
    cache, feeds = bytemill.runtime.PackedCache(tmp_path / "cache"), {"x": normal(40, 6)}
    first, again = bytemill.load(path, cache), bytemill.load(path, cache)
    assert again.from_cache
    np.testing.assert_equal(again.run(feeds), first.run(feeds))


@pytest.mark.parametrize(
    ("body", "values"),
    [
        ("y = Reshape(x, n)", [(3, 8), (-1, 2), (0, -1), (1, 24)]),
        ("k = Slice(n, zero, one)  to = Concat<axis=0>(k, back)  y = Reshape(x, to)", [(3, 0), (0, 0)]),
        ("a, b = Split<num_outputs=2>(n)  y = Slice(x, a, b, one)", [(1, 3), (-2, 2**63 - 1), (5, 1), (-(2**63), 2)]),
        ("a, b = Split<num_outputs=2>(n)  y, i = TopK(x, a)", [(0, 0), (1, 0), (6, 0)]),
        ("r = ReduceMax(x)  y = Expand(r, n)", [(2, 3), (1, 1), (0, 4)]),
        ("y = ConstantOfShape(n)", [(2, 3), (0, 1)]),
        ("y = Tile(x, n)", [(2, 3), (1, 1), (0, 2)]),
        ("y = Pad(x, n, , one)", [(2, 3), (0, 0), (-1, 2), (1, -3)]),
        ("z, y = Split<axis=1>(x, n)", [(2, 4), (6, 0)]),
        ('f = Cast<to=1>(n)  s = Div(f, two)  y = Resize<mode="linear">(x, , s)', [(2, 2), (3, 5), (1, 4)]),
        ("f = Cast<to=1>(n)  a = ReduceMin<keepdims=0>(f)  b = Exp(a)  y = Range(a, b, two)", [(3, 9), (1, 1)]),
    ],
)
def test_sizes_that_are_fed(body, values):
    numbers = {"zero": ints(0), "one": ints(1), "back": ints(-1), "two": np.float32(2)}
    model = model_of(f"(float[N,6] x, int64[2] n) => (float[] y) {{ {body} }}", **numbers)
    assert_agrees(model, *({"x": normal(4, 6), "n": ints(*pair)} for pair in values))


@pytest.mark.parametrize(
    ("body", "values", "message"),
    [
        ("y = Reshape(x, n)", (5, 5), r"cannot reshape \[4, 6\] to \[5, 5\]"),
        ("y = Reshape(x, n)", (-1, -1), "cannot reshape"),
        ("y = Reshape(x, n)", (-4, -6), "negative size"),
        ("y = ConstantOfShape(n)", (2, -3), "negative size"),
        ("y = ConstantOfShape(n)", (2**62, 2**62), r"limit of 2\^44"),
        ("a, b = Split<num_outputs=2>(n)  y, i = TopK(x, a)", (7, 0), "cannot choose 7"),
        ("z, y = Split<axis=1>(x, n)", (2, 5), "must add up"),
        ("z, y = Split<axis=1>(x, n)", (-1, 7), "must add up"),
        ("f = Cast<to=1>(n)  s = Div(f, f)  y = Resize(x, , s)", (0, 1), r"a size cannot come from -?nan"),
    ],
)
def test_bad_sizes_are_refused(body, values, message):
    loaded = load(model_of(f"(float[N,6] x, int64[2] n) => (float[] y) {{ {body} }}"))
    with pytest.raises((bytemill.InvalidArgument, bytemill.LimitExceeded), match=message):
        loaded.run({"x": normal(4, 6), "n": ints(*values)})


def test_a_later_stage_is_checked_before_it_is_allocated():
    loaded, costs = load(model_of("(int64[2] n) => (float[] y) { y = ConstantOfShape(n) }")), []

    def refuse(cost):
        costs.append(cost)
        if cost.memory_bytes > 2**20:
            raise bytemill.LimitExceeded("refused by the test")

    with checking_costs(refuse), pytest.raises(bytemill.LimitExceeded, match="refused by the test"):
        loaded.run({"n": ints(2**20, 2**20)})
    assert costs[-1].memory_bytes >= 2**42
