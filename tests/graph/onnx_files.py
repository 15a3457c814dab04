"""Small ONNX models for tests, written in ONNX's text syntax, and the runtimes to compare with."""

import os
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import bytemill
from bytemill.binding import machine
from bytemill.runtime.report import report_steps

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime


def model_of(text, opset=21, **weights):
    """`text` is `(inputs) => (outputs) { nodes }`. Each keyword is an initializer."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "bytemill": 1]>'
    model = onnx.parser.parse_model(f"{header} test {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def load(model, **options):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        return bytemill.load(path, **options)


def run_onnxruntime(model, feeds, optimize=False):
    """Unoptimized, it runs each node as written."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds), strict=True))


def assert_agrees(model, *requests, tolerance=1e-5):
    """Checks each request against ONNX Runtime, and that no size was pinned. Returns the loaded model."""
    loaded = load(model)
    for feeds in requests:
        outputs, expected = loaded.run(feeds), run_onnxruntime(model, feeds)
        assert list(outputs) == list(expected)
        for name, wanted in expected.items():
            scale = float(np.abs(wanted).max(initial=0)) if wanted.dtype.kind == "f" else 1
            np.testing.assert_allclose(outputs[name], wanted, rtol=0, atol=tolerance * scale, strict=True)
    assert not loaded._planner.pinned_at, "these lines need a size as a plain number, which makes new shapes slow"
    return loaded


def run_everywhere(model, feeds, **options):
    """The outputs, after checking that they have the same bits on each instruction set and with more threads."""
    isa, threads, results = machine.isa(), machine.threads(), []
    try:
        for name, count in [(name, 1) for name in machine.available_isas()] + [(isa, 3)]:
            machine.set_isa(name), machine.set_threads(count)
            results.append(load(model, **options).run(feeds))
    finally:
        machine.set_isa(isa), machine.set_threads(threads)
    for other in results[1:]:
        assert_same_bits(other, results[0])
    return results[0]


def assert_same_bits(outputs, expected):
    assert list(outputs) == list(expected)
    for name, wanted in expected.items():
        np.testing.assert_array_equal(outputs[name], wanted, strict=True)
        if wanted.dtype.kind == "f":
            np.testing.assert_array_equal(np.signbit(outputs[name][wanted == 0]), np.signbit(wanted[wanted == 0]))


def actions(model, feeds=None):
    """What each step of a loaded model does."""
    return [step.action for step in report_steps(model, feeds)]


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)
