"""Saved layers load as models, alone or among standard operators."""

import numpy as np
import pytest

import bytemill
from bytemill.runtime import PackedCache
from tests.graph.onnx_files import assert_same_bits, ints, load, model_of, normal

RNG = np.random.default_rng(0)


def random_bytes(*shape, dtype=np.uint8):
    return RNG.integers(0, 256, shape).astype(dtype)


SCALES = {"weight_scale": np.linspace(1e-3, 3e-3, 6), "input_zero_point": 7, "output_zero_point": 100}
LAYERS = {
    "conv": (
        bytemill.Conv(random_bytes(6, 3, 2, 2, dtype=np.int8), normal(6), weight_layout="ohwi", groups=2, **SCALES),
        [random_bytes(2, 5, 5, 4)],
    ),
    "residual": (
        bytemill.Conv(random_bytes(6, 4, 3), pads=[2, 0], strides=2, post_ops=["sum", "relu"], **SCALES),
        [random_bytes(2, 9, 4), random_bytes(2, 5, 6)],
    ),
    "fully_connected": (bytemill.Conv(random_bytes(6, 9), output_dtype="int32"), [random_bytes(3, 9)]),
    "gemm": (bytemill.GemmF16(normal(9, 5), normal(5), alpha=3, beta=0.5, relu=True), [normal(4, 9), normal(4, 5)]),
    "gemm_of_halves": (
        bytemill.GemmF16(normal(5, 9), transposed=True, input_dtype="float16"),
        [normal(4, 9).astype("f2")],
    ),
    "float_conv": (bytemill.FloatConv(normal(5, 4, 3, 3).astype("f2"), normal(5), clamp=(-1, 2)), [normal(1, 6, 6, 4)]),
    "max_pool": (
        bytemill.MaxPool([3, 2], input_dtype="int8", strides=2, ceil_mode=True),
        [random_bytes(2, 6, 7, 3, dtype="i1")],
    ),
    "average_pool": (bytemill.AveragePool([-1, 2], input_dtype="uint8", output_scale=0.7), [random_bytes(2, 4, 5, 3)]),
    "sequence_pool": (bytemill.SequencePool("sqrt", pad_value=-2), [normal(6, 5), ints(0, 2, 2, 6)]),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_saved_layer_gives_the_layers_bits(name, tmp_path):
    layer, inputs = LAYERS[name]
    layer.save(path := tmp_path / "layer.onnx")
    feeds = {spec.name: x for spec, x in zip(layer.inputs, inputs, strict=True)}
    cache = PackedCache(tmp_path / "cache")
    for model in (bytemill.load(path), bytemill.load(path, cache), bytemill.load(path, cache)):
        assert (model.inputs, model.outputs) == (layer.inputs, (layer.output,))
        assert model.batching == ("sequences" if name == "sequence_pool" else "rows")
        assert len(model.steps(feeds)) == 1
        assert_same_bits(model.run(feeds), {"y": layer(*inputs)})
    assert model.from_cache


def test_offsets_may_be_int32_and_are_checked(tmp_path):
    layer, (x, offsets) = LAYERS["sequence_pool"]
    layer.save(tmp_path / "layer.onnx")
    model = bytemill.load(tmp_path / "layer.onnx")
    assert_same_bits(model.run({"x": x, "offsets": offsets.astype(np.int32)}), {"y": layer(x, offsets)})
    for wrong in (ints(0, 7), ints(0, 4, 2, 6), ints()):
        with pytest.raises(bytemill.InvalidArgument, match="offsets"):
            model.run({"x": x, "offsets": wrong})


def test_our_operators_mix_with_standard_ones():
    text = """(int64[T] tokens, int32[S] offsets) => (float[] y) {
        rows = Gather(table, tokens)  pooled = bytemill.sequence_pool<mode="average">(rows, offsets)
        scores = bytemill.gemm_f16(pooled, "", w)  y = Neg(scores)
    }"""
    table, w, tokens, offsets = normal(10, 8), normal(8, 3), ints(1, 9, 4, 4, 0), np.int32([0, 3, 5])
    model = load(model_of(text, table=table, w=w))
    expected = -bytemill.GemmF16(w)(bytemill.SequencePool("average")(table[tokens], offsets))
    assert_same_bits(model.run({"tokens": tokens, "offsets": offsets}), {"y": expected})
    assert model.batching is None


@pytest.mark.parametrize(
    ("node", "words"),
    [
        ('gemm_f16<gamma=2.0>(x, "", w)', "no argument"),
        ('gemm_f16<beta=2.0>(x, "", w)', r"it takes \['a', 'c'\]"),
        ('gemm_f16<transposed=1>(x, "", w)', "the weights take 3"),
        ('gemm_f16(x, "", x)', "must be a constant"),
        ("gemm_f16(x)", "needs the tensor weight"),
        ("max_pool<kernel=[2]>(x)", "3 axes"),
    ],
)
def test_a_bad_node_of_ours_is_refused(node, words):
    with pytest.raises(bytemill.UnsupportedModel, match=words):
        load(model_of(f"(float[N,8] x) => (float[] y) {{ y = bytemill.{node} }}", w=normal(8, 3)))
