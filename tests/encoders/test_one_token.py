"""A last layer of which only the first token is read."""

import numpy as np
import pytest

from bytemill.runtime.report import report_steps
from tests.graph.onnx_files import assert_agrees, ints, load, model_of, normal

WEIGHTS = {"w": normal(8, 8), "v": normal(8), "zero": np.int64(0), "one": np.int64(1), "from": ints(0), "to": ints(1)}
LAYER = "a = MatMul(x, w)  h = Add(a, x)  n = LayerNormalization(h, v, v)  m = MatMul(n, w)  g = Gelu(m)  z = Add(g, h)"


def model_for(ending, outputs="float[] y"):
    return model_of(f"(float[N,T,8] x) => ({outputs}) {{ {LAYER}  {ending} }}", **WEIGHTS)


def tokens_multiplied(model, feeds):
    return [step.operations // (2 * 64 * len(feeds["x"])) for step in report_steps(model, feeds) if step.operations]


@pytest.mark.parametrize("ending", ["y = Gather<axis=1>(z, zero)", "y = Slice(z, from, to, to)"])
def test_the_other_tokens_are_not_computed(ending):
    feeds = {"x": normal(3, 9, 8)}
    loaded = assert_agrees(model_for(ending), feeds, {"x": normal(1, 1, 8)})
    assert (tokens_multiplied(loaded, feeds), loaded.batching) == ([1, 1], "rows")
    whole = load(model_for(ending, "float[] y, float[] z"))
    assert tokens_multiplied(whole, feeds) == [9, 9]
    np.testing.assert_array_equal(loaded.run(feeds)["y"], whole.run(feeds)["y"])


@pytest.mark.parametrize(
    ("ending", "tokens"),
    [
        ("y = Gather<axis=1>(z, one)", [9, 9]),
        ("f = Gather<axis=1>(z, zero)  e = Gather<axis=1>(h, one)  y = Add(f, e)", [9, 1]),
        ("s = Softmax<axis=1>(z)  y = Gather<axis=1>(s, zero)", [9, 9]),
        ("s = ReduceMax(x, to)  d = Sub(z, s)  y = Gather<axis=1>(d, zero)", [1, 1]),
    ],
)
def test_tokens_that_something_reads_are_computed(ending, tokens):
    feeds = {"x": normal(3, 9, 8)}
    assert tokens_multiplied(assert_agrees(model_for(ending), feeds), feeds) == tokens


@pytest.mark.parametrize("mode", ["first", "last"])
def test_of_sequences_that_lie_end_to_end_too_only_the_pooled_tokens_are_computed(mode):
    def model(outputs):
        ending = f'r = Reshape(z, rows)  y = bytemill.sequence_pool<mode="{mode}", pad_value=7.0>(r, offsets)'
        text = f"(float[1,T,8] x, int64[M] offsets) => ({outputs}) {{ {LAYER}  {ending} }}"
        return load(model_of(text, rows=ints(-1, 8), **WEIGHTS))

    feeds = {"x": normal(1, 9, 8), "offsets": ints(0, 4, 4, 5, 9)}
    loaded = model("float[] y")
    assert tokens_multiplied(loaded, feeds) == [4, 4]
    tokens = model("float[] z").run(feeds)["z"][0]
    expected = np.insert(tokens[[0, 4, 5] if mode == "first" else [3, 4, 8]], 1, 7, axis=0)
    np.testing.assert_array_equal(loaded.run(feeds)["y"], expected)
