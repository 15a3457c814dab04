"""Float products with very few columns."""

import numpy as np
import pytest

from bytemill.runtime.report import report_steps
from tests.graph.onnx_files import assert_agrees, assert_same_bits, model_of, normal, run_everywhere
from tests.layers.reference.arithmetic import fma


@pytest.mark.parametrize(("rows", "depth", "columns"), [(0, 32, 1), (1, 33, 2), (7, 79, 4), (1030, 200, 1)])
def test_a_sum_has_sixteen_parts_in_a_fixed_tree(rows, depth, columns):
    x, w, b = normal(rows, depth) * 10 ** normal(rows, depth, seed=1), normal(depth, columns), normal(columns)
    sums = np.zeros((16, rows, columns), np.float32)
    for k in range(depth):
        sums[k % 16] = fma(x[:, k, None], w[k], sums[k % 16])
    while len(sums) > 1:
        sums = np.add(*np.split(sums, 2))
    model = model_of(f"(float[N,{depth}] x) => (float[] y) {{ y = Gemm(x, w, b) }}", w=w, b=b)
    assert_same_bits(run_everywhere(model, {"x": x}), {"y": sums[0] + b})


def test_a_1x1_convolution_keeps_its_residual_and_clamp():
    nodes = "a = Conv(x, wide) r = Relu(a) c = Conv(r, narrow) s = Add(c, x) y = Clip(s, low, high)"
    weights = {"wide": normal(40, 2, 1, 1), "narrow": normal(2, 40, 1, 1), "low": np.float32(-1), "high": np.float32(6)}
    feeds = {"x": normal(2, 2, 5, 3)}
    model = assert_agrees(model_of(f"(float[N,2,H,W] x) => (float[] y) {{ {nodes} }}", **weights), feeds)
    assert sum(step.kernel.startswith("narrow_f32") for step in report_steps(model, feeds)) == 1
