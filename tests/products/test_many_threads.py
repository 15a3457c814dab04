"""Steps that are large enough for 64 threads, which then share what they prepare."""

from functools import partial

import numpy as np
import pytest

from tests.encoders.test_integer_products import QUANTIZED
from tests.graph.onnx_files import assert_same_bits, load, model_of, normal
from tests.graph.test_attention import attention
from tests.graph.test_dynamic_dense import dense, weights_of
from tests.layers import harness, trials
from tests.layers.processes import in_a_fork
from tests.layers.test_threads import other_threads, run_and_compare


def int8_rows(rows, depth, outputs):
    model = dense(weights_of("converted", outputs, depth), abs(normal(outputs)), normal(outputs), 64)
    return model, {"x": normal(rows, depth)}, None


def int8_tensor(rows, depth, outputs):
    text = f"(float[N,{depth}] x) => (float[] y) {{ {QUANTIZED} y = Mul(f, k) }}"
    weights = {"w": weights_of("full range", depth, outputs), "zero": np.int8(3), "scale": np.float32(0.1)}
    return model_of(text, **weights), {"x": normal(rows, depth)}, None


def conv(precision, shape, outputs, side, stride):
    node = f"y = Conv<pads=[1,1,1,1], strides=[{stride},{stride}]>(x, w)"
    model = model_of(f"(float{list(shape)} x) => (float[] y) {{ {node} }}", w=normal(outputs, shape[1], side, side))
    return model, {"x": normal(*shape)}, precision


def attend(precision, heads, lengths, **tables):
    feeds = {"qkv": normal(sum(lengths), 3 * 64 * heads), "offsets": np.cumsum([0, *lengths])}
    return attention(64 * heads, heads, **{name: normal(*shape) for name, shape in tables.items()}), feeds, precision


def attend_masked():
    mask = np.where(np.arange(150) < 90, 0, -1e4).astype(np.float32)
    nodes = "t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)  m = Add(s, mask)  p = Softmax(m)  y = MatMul(p, q)"
    model = model_of(f"(float[1,6,150,64] q, float[1,6,150,64] k) => (float[] y) {{ {nodes} }}", mask=mask)
    return model, {"q": normal(1, 6, 150, 64), "k": normal(1, 6, 150, 64, seed=1)}, None


CASES = {
    "int8 rows": partial(int8_rows, 203, 384, 700),
    "few int8 rows": partial(int8_rows, 17, 1024, 3000),
    "int8 tensor": partial(int8_tensor, 131, 500, 800),
    "int16 strided": partial(conv, "int16", (2, 70, 21, 19), 200, 3, 2),
    "int16 Winograd": partial(conv, "int16", (1, 128, 27, 25), 150, 3, 1),
    "float32 Winograd": partial(conv, "float32", (1, 200, 13, 14), 260, 3, 1),
    "one text": partial(attend, "int16", 5, [250], position_bias=(5, 41)),
    "unequal texts": partial(attend, "float32", 4, [3, 410, 0, 70, 130]),
    "distances": partial(attend, "int16", 3, [170, 101], position_vectors=(2, 339, 192)),
    "two blocks of keys": partial(attend, "int16", 2, [530, 40]),
    "masked keys": attend_masked,
}


def on_a_new_pool(threads, check):
    """One that has not yet found the machine crowded, and so starts all the workers that a step asks for."""
    with harness.using(threads=threads):
        in_a_fork(check)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_network_gets_the_bits_of_one_thread(case):
    model, feeds, precision = case()
    with harness.using(threads=1):
        expected = load(model, precision=precision).run(feeds)
    for threads in (7, 64):
        on_a_new_pool(threads, lambda: assert_same_bits(load(model, precision=precision).run(feeds), expected))


@pytest.mark.parametrize("threads", [7, 64])
def test_an_int8_convolution_is_exact(threads):
    trial = trials.conv((1, 13, 15, 256), 250, (3, 3), pads=1)

    def check():
        run_and_compare(trial.build(), trial)
        assert len(other_threads()) >= threads // 2

    on_a_new_pool(threads, check)
