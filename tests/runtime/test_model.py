"""Running a loaded model: its inputs' checks, its memory, and threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import bytemill
from bytemill.runtime.schedule import MAX_SCHEDULES
from tests.graph.networks import residual_network
from tests.graph.onnx_files import assert_agrees, assert_same_bits, ints, load, model_of, normal

A, B = normal(2, 3), normal(2, 3, seed=1)


@pytest.fixture(scope="module")
def adder():
    return load(model_of("(float[N,3] a, float[N,3] b) => (float[] y) { y = Add(a, b) }"))


@pytest.mark.parametrize(
    ("feeds", "words"),
    [
        ({"a": A}, "'b' is missing"),
        ({"a": A, "b": B, "c": B}, "no input 'c'"),
        ({"a": A, "b": B.astype(float)}, "'b' has dtype float64; it must be float32"),
        ({"a": A, "b": B.astype(">f4")}, "'b' has dtype >f4"),
        ({"a": A, "b": B.tolist()}, "'b' is a list"),
        ({"a": A, "b": B.T}, r"'b' has shape \[3, 2\]; it must be \[\?, 3\]"),
        ({"a": A, "b": B[0]}, r"'b' has shape \[3\]"),
        ({"a": A, "b": B[:1]}, "must match the 2 of 'a'"),
        (A, "must be a dict"),
    ],
)
def test_wrong_inputs_are_named(adder, feeds, words):
    with pytest.raises(bytemill.InvalidArgument, match=words):
        adder.run(feeds)


def test_any_array_of_the_right_dtype_and_shape_is_taken(adder):
    unaligned = np.frombuffer(b"\0" + B.tobytes(), np.float32, offset=1).reshape(2, 3)
    for b in (unaligned, np.asfortranarray(B), B.repeat(2, 1)[:, ::2], np.broadcast_to(B[0], (2, 3))):
        np.testing.assert_array_equal(adder.run({"b": b, "a": A})["y"], A + b)


def test_a_frozen_batch_size_mentions_dynamic_shapes():
    model = load(model_of("(float[1,3] x) => (float[] y) { y = Relu(x) }"))
    with pytest.raises(bytemill.InvalidArgument, match=r"frozen at 1.*dynamic_shapes"):
        model.run({"x": A})


def test_outputs_are_new_arrays_whatever_they_stand_for():
    text = """(float[N,3] x, int64 n)
        => (float[] same, float[] r, float[] flat, float[] row, float[] k, int64[] s, int64 m) {
        same = Identity(x)  r = Relu(x)  flat = Reshape(r, all)  row = Slice(r, one, two)  k = Identity(w)
        s = Shape(x)  m = Identity(n)
    }"""
    feeds = {"x": A.copy(), "n": np.array(2**60 + 1)}
    model = assert_agrees(model_of(text, all=ints(-1), one=ints(1), two=ints(2), w=B), feeds, tolerance=0)
    first = model.run(feeds)
    kept = {name: value.copy() for name, value in first.items()}
    for value in first.values():
        value[...] = 0
    assert_same_bits(model.run(feeds), kept)


def test_an_index_outside_its_axis_fails_only_that_run():
    model = load(model_of("(int64[N] i) => (float[] y) { y = Gather(w, i) }", w=A))
    with pytest.raises(bytemill.InvalidArgument, match="index 2 is outside"):
        model.run({"i": ints(0, 2)})
    np.testing.assert_array_equal(model.run({"i": ints(-1, 0)})["y"], A[::-1])


def test_cost_is_known_before_anything_is_allocated():
    model = load(model_of("(float[N,1] a, float[1,M] b) => (float[] y) { y = Mul(a, b) }"))
    feeds = {"a": np.zeros((2 * 10**6, 1), np.float32), "b": np.zeros((1, 10**6), np.float32)}
    assert model.cost(feeds).memory_bytes >= 8 * 10**12
    assert model.resident_bytes < 10**5


def test_schedules_are_bounded_and_trim_frees_them():
    model = load(residual_network())
    loaded, sizes = model.resident_bytes, []
    for side in range(3 * MAX_SCHEDULES):
        model.cost({"x": normal(1, 3, 8, 8 + side)})
        sizes.append(model.resident_bytes)
    assert loaded < sizes[0] < sizes[MAX_SCHEDULES - 1] and sizes[-1] < 2 * sizes[MAX_SCHEDULES - 1]
    expected = model.run(feeds := {"x": normal(4, 3, 64, 64)})
    assert model.resident_bytes > sizes[-1] + feeds["x"].nbytes
    model.trim()
    assert model.resident_bytes == loaded
    assert_same_bits(model.run(feeds), expected)


def test_buffers_are_reused():
    body = " ".join(f"t{i + 1} = Softmax(t{i})" for i in range(20))
    model = load(model_of(f"(float[N,1024] t0) => (float[] t20) {{ {body} }}"))
    x = normal(64, 1024)
    assert model.cost({"t0": x}).memory_bytes < 3.1 * x.nbytes


def test_threads_share_a_model():
    model = load(residual_network())
    requests = [{"x": normal(1 + i % 3, 3, 20 + i, 20)} for i in range(8)]
    expected = [model.run(feeds) for feeds in requests]

    def work(index):
        if index % 50 == 0:
            model.trim()
        assert_same_bits(model.run(requests[index % 8]), expected[index % 8])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(400)))


@pytest.mark.parametrize("other_rows", [1, 7001])
def test_a_large_batch_runs_in_pieces_unless_an_input_is_broadcast(other_rows):
    text = """(float[N,4] a, float[M,1] b) => (float[] y, float[] z) {
        wide = MatMul(a, w)
        shifted = Add(wide, b)
        y = Softmax(a)
        z = MatMul(shifted, v)
    }"""
    model = load(model_of(text, w=normal(4, 1000), v=normal(1000, 2)))
    a, b = normal(7001, 4), normal(other_rows, 1)
    together = model.run({"a": a, "b": b})
    assert (model.resident_bytes < 2**23) == (other_rows > 1)
    for row in (0, 3500, 7000):
        alone = model.run({"a": a[[row]], "b": b[[row % other_rows]]})
        assert_same_bits({name: y[[row]] for name, y in together.items()}, alone)
