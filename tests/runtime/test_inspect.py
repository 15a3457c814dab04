"""`bytemill inspect`."""

import re

import onnx
import pytest

from tests.command_line import one_line_error, run_command
from tests.graph.networks import NETWORKS, quantized
from tests.graph.onnx_files import model_of, normal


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
