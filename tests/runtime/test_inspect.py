"""`bytemill inspect`."""

import re

import numpy as np
import onnx
import pytest

from tests.command_line import one_line_error, run_command
from tests.graph.networks import NETWORKS, quantized
from tests.graph.onnx_files import ints, model_of, normal


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """A network whose convolutions are quantized, and whose pool and classifier are not."""
    make, shape = NETWORKS["residual"]
    quantized(make(), "qdq-partly", normal(2, *shape), folder := tmp_path_factory.mktemp("inspect"))
    return folder / "quantized.onnx"


def test_it_lists_tensors_steps_kernels_and_what_stayed_in_float(path):
    code, out, _ = run_command("inspect", path)
    assert not code
    for line in (
        r"input +x +float32 +\[\?, 3, \?, \?\]",
        r"output +y +float32 +\[\?, 10\]",
        r"conv 5x5 from 3 stride 2.* int8 \[\?, \?, \?, 16\] +dense_\w+ +[\d.]+ KiB +Conv 'c1'",
        r"packed size +[\d.]+ KiB",
        r"in float +1 average_pool, 1 matmul \(step \d+, \d+\)",
    ):
        assert re.search(line, out), out


@pytest.mark.parametrize("shape", ["x=2,3,16,16", "2x3x16x16", "x=[2, 3, 16, 16]"])
def test_profile_times_each_step_at_the_shape_given(path, shape):
    _, out, _ = run_command("inspect", path, "--profile", "--shape", shape)
    steps = re.findall(r"(?m)^ *\d+ .*", out)
    assert steps and all(re.search(r"\[2, .* \d+\.\d{3} ", step) for step in steps), out
    assert re.search(r"time +[\d.]+ ms on", out)


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ("x=two", "must be like"),
        ("image=1,3,8,8", "the inputs are ['x']"),
        ("x=1,4,8,8", "must be [?, 3, ?, ?]"),
        (f"x={2**40},3,{2**40},8", "2^44"),
    ],
)
def test_a_wrong_shape_is_one_line(path, shape, words):
    assert words in one_line_error("inspect", path, "--shape", shape)


def test_a_model_that_cannot_run_is_one_line(tmp_path):
    onnx.save(model_of("(float[2] x) => (float[] y) { a = made.Up(x)  y = made.Down(a) }"), tmp_path / "bad.onnx")
    assert re.search("Up .*'a'.*Down .*'y'", one_line_error("inspect", tmp_path / "bad.onnx"))


ATTENTION = "k = Transpose<perm=[0,2,1]>(x)  s = MatMul(x, k)"
ROOT = "q = Mul(x, x)  m = ReduceMean(q, {})  e = Add(m, small)  r = Sqrt(e)"


@pytest.mark.parametrize(
    ("body", "outputs", "note"),
    [
        (f"{ATTENTION}  p = Softmax(s)  y = MatMul(p, x)", "y", None),
        (f"{ATTENTION}  t = Tanh(s)  p = Softmax(t)  y = MatMul(p, x)", "y", "its scores go through Tanh"),
        (f"{ATTENTION}  p = Softmax(s)  y = MatMul(p, x)", "ys", "its scores are also read elsewhere"),
        (f"{ATTENTION}  p = Softmax(s)  y = MatMul(p, x)", "yp", "its weights are also read elsewhere"),
        (f"{ATTENTION}  p = Softmax(s)  t = Sqrt(p)  y = MatMul(t, x)", "y", "its weights go through Sqrt"),
        (f"{ROOT.format('last')}  y = Div(x, r)", "y", None),
        (f"{ROOT.format('both')}  y = Div(x, r)", "y", "it reduces several axes"),
        (f"{ROOT.format('last')}  t = Add(r, small)  y = Div(x, t)", "y", "its result is not its input divided"),
        ("m = ReduceMean(x, last)  r = Sqrt(m)  y = Div(x, r)", "y", "what is under its root is not a variance"),
    ],
)
def test_it_says_why_an_attention_or_a_norm_was_not_fused(body, outputs, note, tmp_path):
    text = f"(float[N,5,4] x) => ({', '.join(f'float[] {name}' for name in outputs)}) {{ {body} }}"
    onnx.save(model_of(text, small=np.float32(0.01), last=ints(2), both=ints(1, 2)), path := tmp_path / "model.onnx")
    notes = re.findall(r"(?m)^note +\w+ at \w+ 'y': not fused, because (.*)", run_command("inspect", path)[1])
    assert [found[: len(note or "")] for found in notes] == [note] * bool(note)


def test_it_says_what_int16_would_gain_and_shows_a_model_in_it(tmp_path, path):
    onnx.save(model_of("(float[N,256] x) => (float[] y) { y = MatMul(x, w) }", w=normal(256, 256)), tmp_path / "m.onnx")
    out = run_command("inspect", tmp_path / "m.onnx")[1]
    assert re.search(r"precision +float32\npacked size +25\d\.\d KiB", out), out
    assert re.search(r"in int16 +1 of the steps .* packed size would be 1[23]\d\.\d KiB", out), out
    assert re.search(r"in int16 .*\([\d.]+ times as fast", run_command("inspect", tmp_path / "m.onnx", "--profile")[1])
    out = run_command("inspect", tmp_path / "m.onnx", "--precision", "int16")[1]
    assert re.search(r"precision +int16", out) and re.search("in float +nothing", out) and "in int16" not in out
    assert "in int16" not in run_command("inspect", path)[1]
    assert "already int8" in one_line_error("inspect", path, "--precision", "int16")
