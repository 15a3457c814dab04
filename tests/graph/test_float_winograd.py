"""Float layers of a network that run by Winograd's algorithm."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from bytemill.runtime.report import report_steps
from tests.graph.onnx_files import assert_agrees, assert_same_bits, load, model_of, normal, run_everywhere


def direct(x, w, pads):
    """In float64."""
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), pads[0::2], pads[1::2]])
    return np.einsum("nchwij,kcij->nkhw", sliding_window_view(padded, w.shape[2:], (2, 3)), w, optimize=True)


def kernels(model):
    return [step.kernel.split("_")[0] for step in report_steps(load(model), None) if "conv" in step.action]


@pytest.mark.parametrize(
    ("kernel", "window", "shape", "outputs", "pads"),
    [
        ("winograd4", (3, 3), (2, 16, 20, 20), 16, [1, 1, 1, 1]),
        ("winograd4", (3, 3), (3, 21, 23, 27), 75, [0, 2, 1, 0]),
        ("winograd4", (3, 3), (1, 128, 1, 401), 17, [1, 1, 1, 1]),
        ("winograd2", (3, 3), (1, 256, 7, 7), 200, [1, 1, 1, 1]),
        ("winograd2", (3, 3), (9, 19, 3, 9), 33, [5, 0, 0, 1]),
        ("winograd2", (5, 5), (2, 17, 9, 12), 50, [2, 1, 2, 4]),
        ("winograd4", (1, 3), (2, 33, 3, 30), 97, [1, 1, 0, 1]),
        ("winograd4", (5, 1), (2, 256, 61, 1), 40, [2, 0, 2, 0]),
        ("winograd4", (1, 5), (1, 40, 1, 61), 40, [0, 4, 0, 0]),
        ("winograd2", (7, 1), (2, 32, 17, 6), 32, [3, 1, 3, 0]),
    ],
)
def test_it_is_close_to_float64_with_the_same_bits_everywhere(kernel, window, shape, outputs, pads):
    x, w, b = normal(*shape), normal(outputs, shape[1], *window), normal(outputs)
    text = f"(float[N,{','.join(map(str, shape[1:]))}] x) => (float[] y) {{ y = Conv<pads={pads}>(x, w, b) }}"
    model = model_of(text, w=w, b=b)
    assert kernels(model) == [kernel]
    y, expected = run_everywhere(model, {"x": x})["y"], direct(x, w, pads) + b[:, None, None]
    assert np.linalg.norm(y - expected) < 2e-6 * np.linalg.norm(expected)
    assert abs(y - expected).max() < 5e-6 * abs(expected).max()
    assert_same_bits(load(model).run({"x": x[-1:]}), {"y": y[-1:]})


def test_a_signal_of_free_length():
    model = model_of("(float[N,32,T] x) => (float[] y) { y = Conv<pads=[2,2]>(x, w) }", w=normal(48, 32, 5))
    assert kernels(model) == ["winograd4"]
    assert_agrees(model, *({"x": normal(n, 32, length)} for n, length in [(1, 1), (3, 50), (2, 401)]))


def test_free_sizes_with_a_residual_and_a_clamp():
    nodes = "a = Conv<pads=[1,1,1,1]>(x, w) c = Conv<pads=[1,1,1,1]>(a, w) s = Add(c, a) y = Relu(s)"
    model = model_of(f"(float[N,20,H,W] x) => (float[] y) {{ {nodes} }}", w=normal(20, 20, 3, 3))
    assert kernels(model) == ["winograd4"] * 2
    assert_agrees(model, *({"x": normal(n, 20, h, w)} for n, h, w in [(1, 1, 1), (2, 9, 30), (1, 5, 4)]))
    assert load(model).run({"x": normal(0, 20, 4, 4)})["y"].shape == (0, 20, 4, 4)


@pytest.mark.parametrize(
    ("side", "attributes", "w"),
    [
        (7, "group=1", normal(16, 16, 3, 3)),
        (30, "strides=[1,2]", normal(16, 16, 3, 3)),
        (30, "dilations=[2,1]", normal(16, 16, 3, 3)),
        (30, "group=1", normal(15, 16, 3, 3)),
        (30, "group=1", np.full((16, 16, 3, 3), np.inf, np.float32)),
    ],
)
def test_other_layers_are_computed_directly(side, attributes, w):
    text = f"(float[1,16,{side},{side}] x) => (float[] y) {{ y = Conv<{attributes}>(x, w) }}"
    assert kernels(model_of(text, w=w)) == ["gemm"]
