"""Whole float networks, loaded or converted in a narrower precision."""

import numpy as np
import onnx
import pytest

import bytemill
from bytemill.graph.primitives.product import PackedProduct
from bytemill.runtime import PackedCache
from tests.graph.networks import NETWORKS, distance, layers
from tests.graph.onnx_files import (
    actions,
    assert_same_bits,
    ints,
    load,
    model_of,
    normal,
    run_everywhere,
    run_onnxruntime,
)


def convolutional():
    """A stem, Winograd, a strided, a grouped, a depthwise, a joined and a transposed layer, and a narrow head."""
    text = """(float[N,3,H,W] x) => (float[N,2,H,W] y) {
        c1 = Conv<pads=[1,1,1,1]>(x, w1, b1)  r1 = Relu(c1)
        c2 = Conv<pads=[1,1,1,1]>(r1, w2, b2)  r2 = HardSwish(c2)  sum = Add(r2, r1)
        c3 = Conv<pads=[1,1,1,1], strides=[2,2]>(sum, w3, b3)  r3 = Relu(c3)
        c4 = Conv<pads=[1,1,1,1], group=2>(r3, w4, b4)  c5 = Conv<pads=[1,1,1,1], group=64>(c4, w5, b5)
        joined = Concat<axis=1>(c5, r3)  normed = BatchNormalization(joined, gain, shift, shift, gain)
        r5 = Relu(normed)  c6 = Conv(r5, w6, b6)  clamped = Relu(c6)  r6 = Add(clamped, r3)
        t7 = ConvTranspose<strides=[2,2]>(r6, w7, b7)  r7 = Relu(t7)  y = Conv(r7, w8, b8)
    }"""
    sides = {"1": (64, 3, 3, 3), "2": (64, 64, 3, 3), "3": (64, 64, 3, 3), "4": (64, 32, 3, 3), "5": (64, 1, 3, 3)}
    sides |= {"6": (64, 128, 1, 1), "7": (64, 64, 2, 2), "8": (2, 64, 1, 1)}
    return model_of(text, 17, **layers(**sides), gain=abs(normal(128)) + 1, shift=normal(128, seed=1, scale=0.3))


def transformer(layer_scale=True):
    """One layer as PyTorch exports it. The keys have no bias, as in Whisper."""
    text = """(float[N,T,64] x) => (float[N,T,64] y) {
        n = LayerNormalization(x, gain)
        mq = MatMul(n, wq)  aq = Add(mq, bq)  rq = Reshape(aq, heads)  q = Transpose<perm=[0,2,1,3]>(rq)
        mk = MatMul(n, wk)  rk = Reshape(mk, heads)  k = Transpose<perm=[0,2,3,1]>(rk)
        mv = MatMul(n, wv)  av = Add(mv, bv)  rv = Reshape(av, heads)  v = Transpose<perm=[0,2,1,3]>(rv)
        s = MatMul(q, k)  z = Mul(s, scale)  p = Softmax(z)  o = MatMul(p, v)
        t = Transpose<perm=[0,2,1,3]>(o)  j = Reshape(t, joined)
        mo = MatMul(j, wo)  ao = Add(mo, bo)  scaled = Mul(ao, gain)  h = Add(scaled, x)
        m1 = MatMul(h, w1)  a1 = Add(m1, b1)  g = Gelu(a1)  m2 = MatMul(g, w2)  a2 = Add(m2, b2)  y = Add(a2, h)
    }"""
    text = text if layer_scale else text.replace("Mul(ao, gain)", "Identity(ao)")
    weights = layers(**dict.fromkeys("qkvo", (64, 64)), **{"1": (128, 64), "2": (64, 128)})
    constants = {"heads": ints(0, 0, 2, 32), "joined": ints(0, 0, 64), "scale": np.float32(0.1)}
    return model_of(text, **{name: x.T.copy() for name, x in weights.items()}, **constants, gain=1 + normal(64) / 9)


def recurrent():
    text = """(float[N,T,48] x) => (float[] y) {
        by_step = Transpose<perm=[1,0,2]>(x)  all = LSTM<hidden_size=128, direction="bidirectional">(by_step, w, r)
        y = Transpose<perm=[2,0,1,3]>(all)
    }"""
    return model_of(text, w=normal(2, 512, 48, scale=0.15), r=normal(2, 512, 128, scale=0.1))


WIDE = {
    "convolutional": (convolutional, (3, 12, 10)),
    "transformer": (transformer, (19, 64)),
    "recurrent": (recurrent, (7, 48)),
}


def formats(model):
    return [node.op.weights.format for node in model.graph.nodes() if isinstance(node.op, PackedProduct)]


@pytest.mark.parametrize("name", NETWORKS | WIDE)
def test_int16_is_close_to_float32_and_has_one_answer(name):
    make, shape = (NETWORKS | WIDE)[name]
    # Each row is rounded by its own length, so a large neighbour in the batch costs a small one nothing.
    x = normal(3, *shape) * np.float32([1, 1e-2, 3]).reshape(-1, *[1] * len(shape))
    y, exact = run_everywhere(make(), {"x": x}, precision="int16")["y"], run_onnxruntime(make(), {"x": x})["y"]
    assert max(map(distance, y, exact)) < 3e-3
    model = load(make(), precision="int16")
    assert (model.precision, model.batching) == ("int16", "rows")
    for row in range(len(x)):
        np.testing.assert_array_equal(model.run({"x": x[row : row + 1]})["y"], y[row : row + 1])


def test_only_the_layers_that_gain_become_int16():
    assert set(formats(load(convolutional()))) == {"float32"}
    found = formats(load(convolutional(), precision="int16"))
    assert found == ["float32", "int16", "int16", "int16", "float32", "int16", "int16", "float32"]


def test_int16_layers_have_the_fusions_of_float32():
    exact, narrowed = (actions(load(convolutional(), precision=precision)) for precision in ("float32", "int16"))
    assert "conv 1x1 from 128 + clamp + concat + input norm + residual" in narrowed
    assert [step.removeprefix("float_") for step in narrowed] == [step.removeprefix("float_") for step in exact]


@pytest.mark.parametrize("make", [transformer, recurrent])
def test_attention_and_recurrent_layers_become_int16(make):
    for precision in ("float32", "int16"):
        ops = [node.op for node in load(make(), precision=precision).graph.nodes()]
        assert [op.precision for op in ops if hasattr(op, "precision")] == [precision]


@pytest.mark.parametrize("odd", [np.inf, np.nan])
def test_weights_that_are_not_finite_stay_in_float32(odd):
    w = normal(64, 64)
    w[3, 5] = odd
    model, feeds = model_of("(float[N,64] x) => (float[] y) { y = MatMul(x, w) }", w=w), {"x": normal(2, 64)}
    assert_same_bits(load(model, precision="int16").run(feeds), load(model).run(feeds))


@pytest.mark.parametrize(
    ("precision", "format", "error"),
    [("float32", "float32", 1e-5), ("int16", "int16", 1e-3), ("int8", "int8_by_row", 3e-2)],
)
def test_an_exported_transformer_gets_every_fusion_in_each_precision(precision, format, error):
    model, feeds = load(transformer(), precision=precision), {"x": normal(2, 19, 64)}
    assert formats(model) == [format] * 4
    assert [step.removeprefix("dynamic ").removesuffix(" in int16") for step in actions(model)] == [
        "layer norm",
        "matmul from 64",  # the queries, the keys and the values
        "attention",
        "matmul from 64 + residual",
        "matmul from 64 + gelu",
        "matmul from 128 + residual",
    ]
    assert distance(model.run(feeds)["y"], run_onnxruntime(transformer(), feeds)["y"]) < error


@pytest.mark.parametrize(("precision", "size"), [("int8", 0.33), ("int16", 1.01), ("float16", 0.55)])
def test_a_converted_file_gives_the_bits_of_its_source_loaded_in_that_precision(precision, size, tmp_path):
    onnx.save(transformer(layer_scale=False), source := tmp_path / "source.onnx")
    report, feeds = bytemill.convert(source, tmp_path / "out.onnx", precision=precision), {"x": normal(2, 19, 64)}
    converted = bytemill.load(tmp_path / "out.onnx")
    assert converted.precision == report.precision == precision
    assert_same_bits(converted.run(feeds), bytemill.load(source, precision=precision).run(feeds))
    assert report.file_bytes < size * source.stat().st_size
    assert "relative error" in "".join(report.lines())


def test_each_precision_has_its_own_entry_in_the_cache(tmp_path):
    onnx.save(convolutional(), path := tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    cache, feeds = PackedCache(tmp_path / "cache"), {"x": normal(1, 3, 8, 8)}
    wanted = {precision: bytemill.load(path, precision=precision).run(feeds) for precision in (None, "int16")}
    assert not np.array_equal(wanted[None]["y"], wanted["int16"]["y"])
    for is_cached in (False, True):
        for precision, outputs in wanted.items():
            model = bytemill.load(path, cache, precision=precision)
            assert (model.from_cache, model.precision) == (is_cached, precision or "float32")
            assert_same_bits(model.run(feeds), outputs)


def test_a_precision_that_cannot_be_had_is_refused(tmp_path):
    with pytest.raises(bytemill.InvalidArgument, match="must be one of int8, int16, float16, float32"):
        load(transformer(), precision="bfloat16")
    with pytest.raises(bytemill.UnsupportedModel, match="--samples"):
        load(convolutional(), precision="int8")
    narrowed = transformer()
    onnx.helper.set_model_props(narrowed, {"bytemill.narrowing": "int16"})
    with pytest.raises(bytemill.InvalidArgument, match="already int16"):
        load(narrowed, precision="float32")
    onnx.helper.set_model_props(narrowed, {"bytemill.narrowing": "int4"})
    with pytest.raises(bytemill.UnsupportedModel, match="later release"):
        load(narrowed)


def test_4_bit_products_get_the_same_fusions():
    text = """(float[N,T,64] x) => (float[] y) {
        a = com.microsoft.MatMulNBits<K=64, N=64, bits=4, block_size=32>(x, w, scales)
        b = Mul(a, gain)  c = Add(b, gain)  d = Gelu(c)  e = Add(d, x)  y = Gather<axis=1>(e, first)
    }"""
    w = np.random.default_rng(0).integers(0, 256, (64, 2, 16), np.uint8)
    model = model_of(text, w=w, scales=normal(128, scale=0.05), gain=normal(64), first=np.int64(0))
    loaded, feeds = load(model), {"x": normal(2, 5, 64)}
    assert distance(loaded.run(feeds)["y"], run_onnxruntime(model, feeds)["y"]) < 1e-5
    (product,) = [node for node in loaded.steps(feeds) if isinstance(node.op, PackedProduct)]
    assert (product.op.describe(product).action, product.shape) == ("matmul from 64 + gelu + residual", (2, 1, 64))
