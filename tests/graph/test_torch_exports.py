"""Files as PyTorch wrote them, and as the quantizer rewrites those."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import bytemill
from bytemill.runtime.report import report_steps
from tests.graph.networks import distance, quantized
from tests.graph.onnx_files import actions, load, normal, run_onnxruntime

FOLDER = Path(__file__).with_name("torch_exports")


def expected(name, x):
    return run_onnxruntime(onnx.load(FOLDER / f"{name}.onnx"), {"x": x})["y"]


def test_the_default_export_has_a_weight_file_and_a_frozen_batch():
    assert (FOLDER / "default.onnx.data").stat().st_size
    model, x = bytemill.load(FOLDER / "default.onnx"), normal(2, 3, 32, 32)
    assert distance(model.run({"x": x})["y"], expected("default", x)) < 1e-5
    with pytest.raises(bytemill.InvalidArgument, match="dynamic_shapes"):
        model.run({"x": x[:1]})


@pytest.mark.parametrize("name", ["free", "torchscript"])
def test_free_axes_leave_no_shape_arithmetic_and_let_requests_merge(name):
    model = bytemill.load(FOLDER / f"{name}.onnx")
    for x in (normal(1, 3, 32, 32), normal(3, 3, 21, 50)):
        assert distance(model.run({"x": x})["y"], expected(name, x)) < 1e-5
    assert model.batching == "rows"
    assert len(actions(model)) == len(actions(bytemill.load(FOLDER / "default.onnx")))


def test_the_half_export():
    model, x = bytemill.load(FOLDER / "half.onnx"), normal(2, 3, 32, 32).astype(np.float16)
    y = model.run({"x": x})["y"]
    assert y.dtype == np.float16
    assert distance(y, expected("default", x.astype(np.float32))) < 3e-3
    assert sum(step.kernel.startswith("gemm_f16") and "matmul" in step.action for step in report_steps(model)) == 2


@pytest.mark.parametrize("form", ["qdq-signed", "qdq-unsigned-per-channel", "qoperator-unsigned", "dynamic-unsigned"])
@pytest.mark.parametrize("name", ["default", "free", "torchscript"])
def test_quantized_exports_run_every_layer_in_int8(name, form, tmp_path):
    x = normal(2, 3, 32, 32)
    written = quantized(onnx.load(FOLDER / f"{name}.onnx"), form, x, tmp_path)
    model, exact = load(written), expected(name, x)
    assert distance(model.run({"x": x})["y"], exact) < 0.02
    assert not [step for step in report_steps(model) if step.packed_bytes and step.in_float]
