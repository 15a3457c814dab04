"""ONNX's Attention and RotaryEmbedding, beyond what ONNX's own tests cover: free sizes, fusion and damage."""

import numpy as np
import pytest

from tests.graph.onnx_files import actions, assert_agrees, ints, load, model_of, normal
from tests.vision.checks import Live, node_model
from tests.vision.test_damaged_nodes import damaged_runs


@pytest.mark.parametrize("causal", [0, 1])
def test_grouped_queries_with_a_mask_are_one_step_at_any_length(causal):
    text = f"""(float[N,T,32] q, float[N,T,16] k, bool[N,1,T,T] mask, int64[N,T] places) => (float[] y) {{
        turned = RotaryEmbedding<num_heads=4>(q, cos, sin, places)
        y = Attention<q_num_heads=4, kv_num_heads=2, is_causal={causal}>(turned, k, k, mask) }}"""

    def request(rows, length):
        mask = (normal(rows, 1, length, length) > 0) | np.eye(length, dtype=bool)
        places = np.tile(np.arange(length), (rows, 1))
        return {"q": normal(rows, length, 32), "k": normal(rows, length, 16), "mask": mask, "places": places}

    model = model_of(text, opset=23, cos=normal(40, 4), sin=normal(40, 4, seed=1))
    loaded = assert_agrees(model, request(2, 21), request(3, 2), request(1, 40))
    steps = actions(loaded, request(2, 21))
    assert (steps[-1], loaded.batching) == ("attention + mask" + ", causal" * causal, "rows")
    assert not {"transpose", "expand", "matmul", "softmax"} & set(steps)


def test_no_keys_give_zeros():
    model, feeds = node_model("Attention", *(Live(normal(1, 2, n, 4)) for n in (3, 0, 0)), opset=23)
    np.testing.assert_array_equal(load(model).run(feeds)["y0"], np.zeros((1, 2, 3, 4), np.float32))


X, KEYS = Live(normal(2, 5, 12), free=True), Live(normal(2, 7, 6), free=True)
HEADS = {"q_num_heads": 4, "kv_num_heads": 2}
NODES = [
    ("Attention", [X, KEYS, KEYS, normal(5, 6)], {"scale": 0.5, "softcap": 2.0, "outputs": 4, **HEADS}),
    ("Attention", [X, KEYS, KEYS, None, None, None, ints(7, 3)], {"left_window_size": 2, "is_causal": 1, **HEADS}),
    ("Attention", [X, KEYS, KEYS, None, normal(2, 2, 1, 3), normal(2, 2, 1, 3)], {"right_window_size": 1, **HEADS}),
    ("RotaryEmbedding", [X, normal(9, 2), normal(9, 2), ints(range(5))], {"num_heads": 2, "rotary_embedding_dim": 4}),
]


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), NODES)
def test_a_damaged_node_runs_or_is_refused(op_type, inputs, attributes, tmp_path):
    assert 0 < damaged_runs(node_model, op_type, inputs, attributes, tmp_path, seeds=40) < 40
