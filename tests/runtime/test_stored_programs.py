"""A model that comes back from the packed cache answers from stored programs, without its graph."""

from unittest import mock

import numpy as np
import pytest

import bytemill
from bytemill.runtime import PackedCache, encoding
from tests.graph.onnx_files import assert_same_bits, model_of, normal
from tests.graph.row_cases import CASES, ROWS, WEIGHTS
from tests.graph.test_random_graphs import RandomGraph


def from_memory_and_cache(model, folder):
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    cache = PackedCache(folder / "cache")
    bytemill.load(path, cache)
    with mock.patch.object(encoding, "decode", wraps=encoding.decode) as decode_graph:
        return bytemill.load(path), bytemill.load(path, cache), decode_graph


def test_every_primitive_runs_from_a_stored_program(tmp_path):
    feeds = {"x": normal(ROWS, ROWS), "other": normal(ROWS, ROWS, seed=1)}
    for case in CASES:
        text = f"(float[{ROWS},{ROWS}] x, float[{ROWS},{ROWS}] other) => (float[] y) {{ {case} }}"
        plain, cached, decode_graph = from_memory_and_cache(model_of(text, **WEIGHTS), tmp_path)
        assert_same_bits(cached.run(feeds), plain.run(feeds))
        assert not decode_graph.called, case


def test_random_graphs_with_free_sizes(tmp_path):
    for seed in range(30):
        graph = RandomGraph(seed)
        plain, cached, _ = from_memory_and_cache(graph.model(free=True), tmp_path)
        assert_same_bits(cached.run(feeds := {"x": normal(*graph.shape)}), plain.run(feeds))


def test_only_an_unlikely_shape_needs_the_graph_and_weights_are_stored_once(tmp_path):
    text = "(float[N,T,256] x) => (float[] y) { p = MatMul(x, w)  q = Mul(p, x)  y = Softmax(q) }"
    plain, cached, decode_graph = from_memory_and_cache(model_of(text, w=(w := normal(256, 256))), tmp_path)
    for shape in [(1, 7, 256), (3, 50, 256)]:
        feeds = {"x": normal(*shape)}
        assert cached.quick_cost(feeds) == plain.cost(feeds)
        assert_same_bits(cached.run(feeds), plain.run(feeds))
    with pytest.raises(bytemill.InvalidArgument, match=r"it must be \[\?, \?, 256\]"):
        cached.run({"x": np.zeros((1, 7, 3), np.float32)})
    assert not decode_graph.called
    assert_same_bits(cached.run(feeds := {"x": normal(2, 1, 256)}), plain.run(feeds))
    assert decode_graph.call_count == 1
    assert sum(file.stat().st_size for file in (tmp_path / "cache").iterdir()) < 1.2 * w.nbytes
