"""The padding mask as the transformers library builds it, through each of PyTorch's exporters."""

import numpy as np
import pytest

from tests.graph.onnx_files import actions, assert_agrees, ints, model_of, normal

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
