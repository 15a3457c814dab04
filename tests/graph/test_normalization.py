"""The row normalizations, Gelu and float16 tables: the float steps around an encoder's products."""

import numpy as np
import pytest

import bytemill
from tests.graph import encoder_reference as reference
from tests.graph.onnx_files import assert_agrees, assert_same_bits, ints, load, model_of, normal, run_everywhere

NODES = {
    "LayerNormalization(x, g, b)": lambda x, g, b: (
        (x - x.mean(-1)[:, None]) / np.sqrt(x.var(-1) + 1e-5)[:, None] * g + b
    ),
    "RMSNormalization(x, g)": lambda x, g, b: x / np.sqrt((x * x).mean(-1) + 1e-5)[:, None] * g,
    "LpNormalization<p=1>(x)": lambda x, g, b: x / abs(x).sum(-1)[:, None].clip(1e-300),
    "LpNormalization(x)": lambda x, g, b: x / np.linalg.norm(x, axis=-1)[:, None].clip(1e-300),
}


@pytest.mark.parametrize("width", [1, 7, 32, 45, 389])
@pytest.mark.parametrize("node", NODES)
def test_rows_match_float64(node, width):
    x, g, b = (normal(9, width) + 3) * 10 ** normal(9, 1, scale=4), normal(width), normal(width, seed=1)
    x[4] = 0
    model = model_of(f"(float[N,{width}] x) => (float[] y) {{ y = {node} }}", opset=23, g=g, b=b)
    y = run_everywhere(model, {"x": x})["y"]
    np.testing.assert_allclose(y, NODES[node](x.astype(np.float64), g, b), rtol=0, atol=1e-5)


@pytest.mark.parametrize("shape", [(3, 8), (8,), (3, 1), (2, 3, 8)])
def test_any_broadcast_of_the_gain(shape):
    text = "(float[2,3,8] x) => (float[] y) { y = LayerNormalization<axis=1>(x, g, b) }"
    assert_agrees(model_of(text, g=normal(*shape), b=normal(*shape, seed=1)), {"x": normal(2, 3, 8)})


def test_gelu_over_the_whole_range():
    x = np.float32([*np.linspace(-12, 12, 4001), *np.geomspace(1e-30, 3e38, 99), *-np.geomspace(1e-30, 3e38, 99)])
    model = model_of("(float[N] x) => (float[] y) { y = Gelu(x) }")
    assert (abs(run_everywhere(model, {"x": x})["y"] - reference.gelu(x)) < 3e-7 * x.clip(1)).all()
    np.testing.assert_array_equal(load(model).run({"x": np.float32([np.nan, np.inf, 0])})["y"], [np.nan, np.inf, 0])


def test_a_float16_table_stays_float16():
    table, ids = normal(1000, 24).astype(np.float16), ints(999, 0, 7, -1)
    model = model_of("(int64[N] ids) => (float[] y) { rows = Gather(table, ids) y = Cast<to=1>(rows) }", table=table)
    assert_same_bits(run_everywhere(model, {"ids": ids}), {"y": table[ids].astype(np.float32)})
    assert load(model).packed_bytes == table.nbytes


def test_a_batch_normalization_in_training_mode_standardizes_weights_and_refuses_data():
    norm = "n, mean, variance = BatchNormalization<training_mode=1, epsilon=1e-8>({}, gain, bias, centre, spread)"
    weights = {"w": normal(1, 4, 18) * 3 + 1, "filters": ints(4, 2, 3, 3)}
    weights |= {name: normal(4, seed=seed) ** 2 for seed, name in enumerate(["gain", "bias", "centre", "spread"])}
    body = f"{norm.format('w')}  f = Reshape(n, filters)  y = Conv(x, f)"
    model = model_of(f"(float[N,2,5,5] x) => (float[] y) {{ {body} }}", **weights)
    assert assert_agrees(model, {"x": normal(2, 2, 5, 5)}).batching == "rows"
    with pytest.raises(bytemill.UnsupportedModel, match="export the model in eval mode"):
        load(model_of(f"(float[N,4,18] x) => (float[] n) {{ {norm.format('x')} }}", **weights))
