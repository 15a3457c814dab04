"""The padding mask as the transformers library builds it, through each of PyTorch's exporters."""

import numpy as np
import pytest

from tests.graph.onnx_files import actions, assert_agrees, ints, load, model_of, normal, run_onnxruntime

WEIGHTS = {"zero": np.int64(0), "one": np.int64(1), "true": np.True_, "keep": np.float32(0), "low": np.float32(-3e38)}
WEIGHTS |= {"for_batch": ints(1, 2, 3), "for_query": ints(0, 1, 3), "for_key": ints(0, 1, 2), "last": ints(-1)}
POSITIONS = """s = Shape(mask)  n = Gather(s, zero)  t = Gather(s, one)  rows = Range(zero, n, one)
    places = Range(zero, t, one)  batch = Unsqueeze(rows, for_batch)  query = Unsqueeze(places, for_query)
    key = Unsqueeze(places, for_key)  flags = Cast<to=9>(mask)"""
ATTENTION = """any = GreaterOrEqual(query, zero)  all = And(true, any)  seen = And(all, looked_up)  to = Shape(seen)
    full = Expand(seen, to)  bias = Where(full, keep, low)  k = Transpose<perm=[0,1,3,2]>(x)
    q = Pow(x, one)  p = MatMul(q, k)  z = Add(p, bias)  w = Softmax(z)  y = MatMul(w, x)"""
TORCHSCRIPT = """flat = Flatten<axis=2>(flags)  starts = Mul(batch, t)  at = Add(key, starts)  g = Gather(flat, at)
    like = Shape(at)  looked_up = Reshape(g, like)"""
DYNAMO = """both = Max(batch, key)  like = Shape(both)  b = Expand(batch, like)  c = Expand(key, like)
    first = Unsqueeze(b, last)  second = Unsqueeze(c, last)  at = Concat<axis=-1>(first, second)
    looked_up = GatherND(flags, at)"""


def checked(lookup):
    text = f"(float[N,1,T,4] x, int64[N,T] mask) => (float[] y) {{ {POSITIONS}  {lookup}  {ATTENTION} }}"
    feeds = {"x": normal(3, 1, 3, 4), "mask": ints([1, 1, 0], [1, 0, 0], [0, 1, 1])}
    return assert_agrees(model_of(text, **WEIGHTS), feeds)


@pytest.mark.parametrize("lookup", [TORCHSCRIPT, DYNAMO])
def test_it_is_the_mask_itself(lookup):
    loaded = checked(lookup)
    assert [step for step in actions(loaded) if not step.startswith("map")] == ["attention + mask"]
    assert loaded.batching == "rows"


@pytest.mark.parametrize(
    "lookup", [TORCHSCRIPT.replace("batch, t", "batch, one"), DYNAMO.replace("first, second", "second, first")]
)
def test_other_indices_still_gather(lookup):
    loaded = checked(lookup)
    assert ("gather" in actions(loaded), loaded.batching) == (True, None)


SCORES = """n = Shape<start=1, end=2>(q)  m = Shape<start=1, end=2>(k)  queries = Squeeze(n)  keys = Squeeze(m)
    i = Range(i0, queries, i1)  j = Range(i0, keys, i1)  column = Unsqueeze(i, one)  row = Unsqueeze(j, zero)
    ahead = Sub(row, column)  far = Abs(ahead)  earlier = Sub(keys, queries)  t = Transpose<perm=[0,2,1]>(k)
    s = MatMul(q, t)  real = Greater(pad, f0)"""
CONSTANTS = {"i0": np.int64(0), "i1": np.int64(1), "i2": np.int64(2), "zero": ints(0), "one": ints(1)}
CONSTANTS |= {name: np.float32(x) for name, x in {"f0": 0, "none": -np.inf, "lowest": -3e38, "mild": -5}.items()}


@pytest.mark.parametrize(
    ("mask", "lengths", "step"),
    [
        ("c = LessOrEqual(row, column)  z = Where(c, s, none)", "T,S", ", causal"),
        ("c = Greater(row, column)  z = Where(c, lowest, s)", "T,T", ", causal"),
        ("c = Less(row, column)  z = Where(c, s, none)", "T,S", ", windowed"),
        ("c = Less(row, column)  d = Not(c)  z = Where(d, s, none)", "T,S", ", windowed"),
        ("c = LessOrEqual(ahead, earlier)  z = Where(c, s, none)", "T,S", ", windowed"),
        ("c = Less(far, i2)  b = Where(c, f0, lowest)  z = Add(s, b)", "T,T", ", windowed"),
        ("nm = Concat<axis=0>(n, m)  e = Expand(none, nm)  b = Trilu(e, i1)  z = Add(s, b)", "T,S", ", causal"),
        ("c = LessOrEqual(row, column)  d = And(c, real)  z = Where(d, s, none)", "T,S", " + mask, causal"),
        ("c = LessOrEqual(row, column)  b = Where(c, f0, lowest)  z = Add(s, b)", "7,7", ", causal"),
        ("c = Less(far, i2)  f = Cast<to=1>(far)  b = Where(c, f, none)  z = Add(s, b)", "7,7", " + mask, windowed"),
        # In these a query may see no key, and then attends to all. Or the hidden keys still count.
        ("c = Less(row, column)  z = Where(c, s, lowest)", "T,T", " + mask"),
        ("c = Less(row, column)  z = Where(c, s, lowest)", "7,7", " + mask"),
        ("c = LessOrEqual(row, column)  d = And(c, real)  z = Where(d, s, lowest)", "T,T", " + mask"),
        ("c = LessOrEqual(row, column)  z = Where(c, s, mild)", "T,T", " + mask"),
        ("c = LessOrEqual(row, column)  d = Or(c, real)  z = Where(d, s, none)", "T,S", " + mask"),
    ],
)
def test_a_mask_by_distance_becomes_a_window_where_that_means_the_same(mask, lengths, step):
    queries, keys = lengths.split(",")
    source = "k = Identity(q)" if queries == keys else "k = Identity(given)"
    text = f"""(float[N,{queries},4] q, float[N,{keys},4] given, float[N,1,{keys}] pad) => (float[] y) {{
        {source}  {SCORES}  {mask}  p = Softmax(z)  y = MatMul(p, k) }}"""
    model = model_of(text, **CONSTANTS)
    loaded = load(model)
    sizes = [(7, 7)] + [(1, 1), (300, 300)] * (queries == "T") + [(5, 40), (40, 5)] * (keys == "S")
    for rows, columns in sizes:
        feeds = {"q": normal(2, rows, 4), "given": normal(2, columns, 4, seed=1), "pad": normal(2, 1, columns)}
        np.testing.assert_allclose(loaded.run(feeds)["y"], run_onnxruntime(model, feeds)["y"], atol=1e-5)
    assert (actions(loaded)[-1], loaded.batching) == (f"attention{step}", "rows")
