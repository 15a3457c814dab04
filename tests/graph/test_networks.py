"""Whole networks, in float and in every form that ONNX Runtime's quantizer writes."""

import numpy as np
import onnx
import pytest

from bytemill.runtime.report import report_steps
from tests.graph.networks import FORMS, NETWORKS, OTHER_WIDTHS, distance, quantized
from tests.graph.onnx_files import actions, assert_agrees, load, normal, run_everywhere, run_onnxruntime


@pytest.mark.parametrize("name", NETWORKS)
def test_float_networks_agree_with_onnxruntime(name):
    make, shape = NETWORKS[name]
    assert_agrees(make(), {"x": normal(1, *shape)}, {"x": normal(5, *shape)})
    run_everywhere(make(), {"x": normal(5, *shape)})


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", NETWORKS)
def test_quantized_networks_agree_with_onnxruntime(name, form, tmp_path):
    make, shape = NETWORKS[name]
    x = normal(16, *shape)
    model = quantized(make(), form, x, tmp_path)
    y = run_everywhere(model, {"x": x})["y"]

    # Its integer kernels saturate without VNNI, so it is also given the chance to be the one that is wrong.
    exact, theirs = (run_onnxruntime(each, {"x": x})["y"] for each in (make(), model))
    their_error = distance(theirs, exact)
    assert distance(y, theirs) < 1.5 * their_error
    assert distance(y, exact) < min(1.3 * their_error, 0.1)

    loaded = load(model)
    if not form.startswith(("qdq-partly", "dynamic")):
        in_float = [step.name for step in report_steps(loaded) if step.packed_bytes and step.in_float]
        # ConvTranspose has no QOperator form, so such a file keeps its weights in float.
        assert [name for name in in_float if not (form.startswith("qoperator") and "ConvTranspose" in name)] == []
    if form.startswith("dynamic"):
        assert loaded.batching is None
    else:
        assert loaded.batching == "rows"
        np.testing.assert_array_equal(loaded.run({"x": x[5:6]})["y"], y[5:6])


@pytest.mark.parametrize("form", ["qdq-signed", "qdq-unsigned-per-channel", "qdq-symmetric", "qoperator-unsigned"])
def test_a_quantized_residual_network_is_only_its_layers(form, tmp_path):
    make, shape = NETWORKS["residual"]
    steps = actions(load(quantized(make(), form, normal(4, *shape), tmp_path)))
    kinds = [step.split()[0] for step in steps]
    assert kinds == ["map", "transpose", "conv", "max_pool", "conv", "conv", "conv", "average_pool", "matmul", "map"]
    assert sum("residual" in step for step in steps) == 1


@pytest.mark.parametrize("form", ["qdq-signed", "qdq-unsigned-per-channel", "qdq-symmetric"])
def test_a_quantized_segmenter_stays_in_int8_and_channels_last(form, tmp_path):
    make, shape = NETWORKS["segmenter"]
    steps = load(quantized(make(), form, normal(4, *shape), tmp_path)).steps({"x": normal(1, *shape)})
    assert [node.dtype.itemsize for node in steps] == [1] * (len(steps) - 1) + [4]
    kinds = [type(node.op).__name__ for node in steps]
    assert (kinds.count("Resize"), kinds.count("Interleave")) == (2, 1)
    assert kinds.count("Concat") <= 1  # with a dot product of bytes, the next layer reads around it
    assert kinds.count("Transpose") == 3  # of the input, of the output, and DepthToSpace itself


@pytest.mark.parametrize("name", ["residual", "mobile"])
def test_image_sizes_are_free(name):
    make, _ = NETWORKS[name]
    shapes = [(1, 3, 9, 9), (2, 3, 10, 31), (1, 3, 64, 5)]
    model = assert_agrees(make(), *({"x": normal(*shape)} for shape in shapes))
    assert model.inputs[0].shape == (-1, 3, -1, -1)
    assert model.run({"x": normal(0, 3, 9, 9)})["y"].shape == (0, 10)


@pytest.mark.parametrize("name", NETWORKS)
def test_half_exports_keep_float16_and_compute_in_float32(name):
    make, shape = NETWORKS[name]
    half, rounded = make(), make()
    for narrow, wide in zip(half.graph.initializer, rounded.graph.initializer, strict=True):
        if narrow.data_type == onnx.TensorProto.FLOAT:
            values = onnx.numpy_helper.to_array(narrow).astype(np.float16)
            narrow.CopyFrom(onnx.numpy_helper.from_array(values, narrow.name))
            wide.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float32), wide.name))
    for entry in (*half.graph.input, *half.graph.output):
        entry.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    x = normal(3, *shape).astype(np.float16)

    y = run_everywhere(half, {"x": x})["y"]
    assert y.dtype == np.float16
    np.testing.assert_allclose(y, run_onnxruntime(rounded, {"x": x.astype(np.float32)})["y"], rtol=1e-3, atol=1e-5)
    matrices = [step for step in report_steps(load(half)) if step.action.startswith("matmul")]
    assert (matrices or name == "segmenter") and all("f16" in step.kernel for step in matrices)


@pytest.mark.parametrize("form", OTHER_WIDTHS)
def test_other_integer_widths_agree_with_onnxruntime(form, tmp_path):
    make, shape = NETWORKS["residual"]
    model = quantized(make(), form, x := normal(4, *shape), tmp_path)
    assert distance(load(model).run({"x": x})["y"], run_onnxruntime(model, {"x": x})["y"]) < 0.01


def test_a_partly_quantized_network_keeps_its_relus_and_max_pool_in_bytes(tmp_path):
    make, shape = NETWORKS["residual"]
    steps = report_steps(load(quantized(make(), "qdq-partly", normal(4, *shape), tmp_path)))
    assert [step.result.split()[0] for step in steps if step.action.startswith("max_pool")] == ["int8"]
    assert not [step for step in steps if "at_least" in step.action]
