"""Gelu, the normalizations and softmax, as each exporter spells them out, and look-alikes that must stay."""

import numpy as np
import pytest

from tests.graph.onnx_files import actions, assert_agrees, ints, model_of, normal

NUMBERS = {"zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3, "width": 24, "eps": 1e-3, "lowest": -np.inf}
NUMBERS |= {"root2": 2**0.5, "by_root2": 0.5**0.5, "cubic": 0.044715, "slope": (2 / np.pi) ** 0.5, "minus_half": -0.5}
WEIGHTS = {name: np.float32(value) for name, value in NUMBERS.items()} | {
    "gain": normal(24),
    "bias": normal(24, seed=1),
    "by_row": normal(24, 1),
    "last": ints(-1),
    "middle": ints(1),
    "fused": ints(1, -1, 24, 1),
    "others": ints(0, 2, 3),
    "flat": ints(-1),
}
CENTRED = "m = ReduceMean(x, last)  d = Sub(x, m)"
VARIANCE = f"{CENTRED}  p = Pow(d, two)  v = ReduceMean(p, last)"
ROOT = "e = Add(v, eps)  s = Sqrt(e)"
CUBIC = "c = Pow(x, three)  k = Mul(c, cubic)  u = Add(x, k)  a = Mul(slope, u)  t = Tanh(a)"

RECOGNIZED = {
    "gelu, TorchScript": "a = Div(x, root2)  e = Erf(a)  p = Add(e, one)  q = Mul(x, p)  y = Mul(q, half)",
    "gelu, Keras": "h = Mul(half, x)  a = Mul(x, by_root2)  e = Erf(a)  p = Add(one, e)  y = Mul(h, p)",
    "gelu, dynamo": "a = Div(x, root2)  e = Erf(a)  p = Add(e, one)  q = Mul(half, p)  y = Mul(x, q)",
    "gelu, JAX": "h = Mul(half, x)  n = Neg(x)  a = Mul(n, by_root2)  e = Erf(a)  p = Sub(one, e)  y = Mul(h, p)",
    "gelu_tanh, GPT-2": f"{CUBIC}  p = Add(t, one)  h = Mul(x, half)  y = Mul(h, p)",
    "gelu_tanh, factored": "a = Mul(x, slope)  b = Mul(x, cubic)  c = Mul(b, x)  d = Add(c, one)  u = Mul(a, d)"
    "  t = Tanh(u)  p = Add(one, t)  q = Mul(half, p)  y = Mul(x, q)",
    "layer norm, TorchScript and Paddle": f"{VARIANCE}  {ROOT}  n = Div(d, s)  g = Mul(n, gain)  y = Add(g, bias)",
    "layer norm, no gain": f"{VARIANCE}  {ROOT}  n = Div(d, s)  y = Add(bias, n)",
    "layer norm, TensorFlow": f"{CENTRED}  p = Mul(d, d)  v = ReduceMean(p, last)  {ROOT}  r = Reciprocal(s)"
    "  g = Mul(r, gain)  a = Mul(x, g)  b = Mul(m, g)  c = Sub(bias, b)  y = Add(a, c)",
    "layer norm, Flax": "t = ReduceSum<keepdims=0>(x, last)  m = Div(t, width)  p = Mul(x, x)"
    "  q = ReduceSum<keepdims=0>(p, last)  w = Div(q, width)  mm = Mul(m, m)  f = Sub(w, mm)  k = Max(zero, f)"
    f"  v = Unsqueeze(k, last)  c = Unsqueeze(m, last)  d = Sub(x, c)  {ROOT}  r = Reciprocal(s)  g = Mul(r, gain)"
    "  n = Mul(d, g)  y = Add(n, bias)",
    "layer norm, Keras's fused form": "z = Reshape(x, fused)  m = ReduceMean(z, others)  d = Sub(z, m)"
    "  q = ReduceSumSquare<keepdims=0>(d, others)  v = Div(q, width)  c = Reshape(m, flat)  count = Shape(c)"
    "  ones = Expand(one, count)  zeros = Expand(zero, count)  b = BatchNormalization(z, ones, zeros, c, v)"
    "  shape = Shape(x)  n = Reshape(b, shape)  g = Mul(n, gain)  y = Add(g, bias)",
    "rms norm, T5": f"p = Pow(x, two)  v = ReduceMean(p, last)  {ROOT}"
    "  r = Div(one, s)  n = Mul(x, r)  y = Mul(gain, n)",
    "rms norm, by a power": "p = Mul(x, x)  v = ReduceMean(p, last)  e = Add(v, eps)"
    "  r = Pow(e, minus_half)  y = Mul(r, x)",
    "softmax, JAX": "h = ReduceMax<keepdims=0>(x, last)  c = Max(lowest, h)  m = Unsqueeze(c, last)  d = Sub(x, m)"
    "  e = Exp(d)  t = ReduceSum<keepdims=0>(e, last)  s = Unsqueeze(t, last)  y = Div(e, s)",
}
LOOK_ALIKES = [
    "a = Div(x, two)  e = Erf(a)  p = Add(e, one)  q = Mul(x, p)  y = Mul(q, half)",
    "a = Div(x, root2)  e = Erf(a)  p = Sub(one, e)  q = Mul(x, p)  y = Mul(q, half)",
    "a = Div(x, root2)  e = Erf(a)  p = Add(e, one)  r = Relu(x)  q = Mul(r, p)  y = Mul(q, half)",
    f"{VARIANCE}  {ROOT}  y = Div(x, s)",
    f"{VARIANCE}  s = Sqrt(v)  e = Add(s, eps)  y = Div(d, e)",
    f"{CENTRED}  p = Pow(d, two)  v = ReduceMean(p, middle)  {ROOT}"
    "  m2 = ReduceMean(x, middle)  c = Sub(x, m2)  y = Div(c, s)",
    # Without its axis, a statistic lines up with the columns.
    f"p = Mul(x, x)  v = ReduceMean<keepdims=0>(p, last)  {ROOT}  u = Unsqueeze(s, middle)  y = Div(x, u)",
    "m = ReduceMax(x, middle)  d = Sub(x, m)  e = Exp(d)  s = ReduceSum(e, last)  y = Div(e, s)",
]


def steps_of(body):
    model = model_of(f"(float[N,24,24] x) => (float[] y) {{ {body} }}", **WEIGHTS)
    requests = [{"x": normal(rows, 24, 24, scale=2) + 1} for rows in (2, 3)]
    return actions(assert_agrees(model, *requests), requests[0])


@pytest.mark.parametrize("name", RECOGNIZED)
def test_each_spelling_is_one_step(name):
    wanted = name.partition(",")[0]
    assert steps_of(RECOGNIZED[name]) == [f"map ({wanted})" if "gelu" in name else wanted]


@pytest.mark.parametrize("body", LOOK_ALIKES)
def test_a_look_alike_keeps_its_own_meaning(body):
    assert not [step for step in steps_of(body) if "gelu" in step or "norm" in step or "softmax" in step]


def test_a_gain_for_each_row_is_not_taken_for_one_for_each_column():
    assert steps_of(f"{VARIANCE}  {ROOT}  g = Div(by_row, s)  y = Mul(d, g)") == ["layer norm", "map (mul)"]


def test_a_norm_over_channels_between_convolutions_needs_no_transpose():
    body = (
        f"x = Conv(image, w)  {VARIANCE}  {ROOT}  n = Div(d, s)  g = Mul(n, gain)"
        "  z = Conv(g, w)  y = GlobalAveragePool(z)"
    )
    weights = WEIGHTS | {"last": ints(1), "gain": normal(8, 1, 1), "w": normal(8, 8, 1, 1)}
    feeds = {"image": normal(2, 8, 5, 5)}
    steps = actions(assert_agrees(model_of(f"(float[N,8,5,5] image) => (float[] y) {{ {body} }}", **weights), feeds))
    assert [step for step in steps if "conv" not in step and "pool" not in step] == ["transpose", "layer norm"]
