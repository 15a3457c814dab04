"""Files that onnx's own tools must upgrade first, and what keeps those tools from harming their caller."""

import numpy as np
import onnx
import onnx.parser
import pytest

import bytemill
from bytemill.graph.onnx import upgrading
from tests.graph.onnx_files import assert_agrees, load, model_of, normal

LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1]>'


def with_functions(graph, *functions, **weights):
    model = model_of(graph, opset=18, **weights)
    model.opset_import.add(domain="local", version=1)
    model.functions.extend(onnx.parser.parse_function(f if f.startswith("<") else LOCAL + f) for f in functions)
    return model


def test_functions_with_weights_defaults_and_an_opset_of_their_own():
    model = with_functions(
        "(float[N,40] x) => (float[N,40] a, float[N,40] b, float[N,1] c) "
        "{ a = local.outer(x, w)  b = local.outer<slope=0.1>(x, w)  c = local.old(x) }",
        "outer<slope>(x, w) => (y) { p = MatMul(x, w)  q = local.half<a:float=@slope>(p) "
        " y = local.third<a:float=@slope>(q) }",
        "half<a:float=0.5>(x) => (y) { y = LeakyRelu<alpha:float=@a>(x) }",
        "third<a:float=0.33>(x) => (y) { y = LeakyRelu<alpha:float=@a>(x) }",
        '<domain: "local", opset_import: ["": 13]> old(x) => (y) { y = ReduceMax<axes=[1]>(x) }',
        w=(w := normal(40, 40)),
    )
    outputs = load(model).run({"x": (x := normal(3, 40))})
    for name, slope in (("a", 0.5 * 0.33), ("b", 0.01)):
        np.testing.assert_allclose(outputs[name], np.maximum(x @ w, x @ w * slope), atol=1e-5)
    np.testing.assert_array_equal(outputs["c"], x.max(1, keepdims=True))


def test_functions_are_bounded_before_they_are_expanded(monkeypatch):
    monkeypatch.setattr(upgrading, "_run_tools", None)
    graph = "(float[N] x) => (float[N] y) { y = local.f0(x) }"
    doubling = [f"f{i}(x) => (y) {{ t = local.f{i + 1}(x)  y = local.f{i + 1}(t) }}" for i in range(80)]
    with pytest.raises(bytemill.UnsupportedModel, match="would pass the limit of 20,000 nodes"):
        load(with_functions(graph, *doubling, "f80(x) => (y) { y = Relu(x) }"))
    with pytest.raises(bytemill.UnsupportedModel, match=r"the function 'f\d+' calls itself"):
        load(with_functions(graph, *doubling, "f80(x) => (y) { y = local.f3(x) }"))
    wordy = with_functions(graph, *doubling[:10], "f10(x) => (y) { y = Relu(x) }")
    wordy.functions[-1].node[0].doc_string = "x" * 2**17
    with pytest.raises(bytemill.UnsupportedModel, match="64 MiB"):
        load(wordy)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("import os, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); os.abort()", r"crashed \(Aborted\)"),
        ("import time; time.sleep(60)", "within 0.1 seconds"),
    ],
)
def test_a_crash_or_a_hang_in_the_tools_is_a_refusal(script, message, tmp_path, monkeypatch):
    (path := tmp_path / "tools.py").write_text(script)
    monkeypatch.setattr(upgrading, "_SCRIPT", path)
    monkeypatch.setattr(upgrading, "MAX_SECONDS", 0.1 if "sleep" in script else 60)
    with pytest.raises(bytemill.UnsupportedModel, match=message):
        load(model_of("(float[2] x) => (float[2] y) { y = Relu(x) }", opset=1))


def test_a_complaint_of_the_tools_is_passed_on():
    model = with_functions("(float[N] x) => (float[N] y) { y = local.f(x, x, x) }", "f(x) => (y) { y = Relu(x) }")
    with pytest.raises(bytemill.UnsupportedModel, match=r"could not expand .* actual parameters"):
        load(model)


def test_a_weight_file_named_within_a_function(tmp_path):
    model = with_functions(
        "(float[2] x) => (float[2] y) { y = local.f(x) }",
        "f(x) => (y) { k = Constant<value=float[2]{0, 0}>()  y = Add(x, k) }",
    )
    tensor = model.functions[0].node[0].attribute[0].t
    tensor.ClearField("float_data")
    tensor.data_location = tensor.EXTERNAL
    tensor.external_data.add(key="location", value="weights")
    (tmp_path / "weights").write_bytes(np.float32([1, 2]).tobytes())
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert bytemill.load(path).run({"x": np.float32([10, 20])})["y"].tolist() == [11, 22]
    with pytest.raises(bytemill.UnsupportedModel, match="an upload must be one file"):
        bytemill.load(path, external_data=False)


@pytest.mark.parametrize("opset", [1, 6])
def test_an_old_network_equals_its_modern_form(opset):
    weights = {"w": normal(4, 3, 3, 3), "b": normal(4), "m": normal(9, 36), "c": normal(9), "v": normal(4) ** 2}
    reshape = "Reshape<shape=[0,-1]>(p)" if opset < 5 else "Reshape(p, flat)"
    old = model_of(
        f"""(float[N,3,8,8] x) => (float[N,9] y) {{
            a = Conv<kernel_shape=[3,3]>(x, w)  s = Add<broadcast=1, axis=1>(a, b)
            n = BatchNormalization<is_test=1{", consumed_inputs=[0,0,0,1,1]" * (opset < 6)}>(s, b, b, b, v)
            r = PRelu(n, b)  d = Dropout<is_test=1>(r)  p = AveragePool<kernel_shape=[2,2], strides=[2,2]>(d)
            f = {reshape}  g = Gemm<broadcast=1, transB=1>(f, m, c)  y = Softmax(g) }}""",
        opset=opset,
        flat=np.int64([0, -1]),
        **weights,
    )
    modern = model_of(
        """(float[N,3,8,8] x) => (float[N,9] y) {
            s = Conv(x, w, b)  n = BatchNormalization(s, b, b, b, v)  r = PRelu(n, slopes)
            p = AveragePool<kernel_shape=[2,2], strides=[2,2]>(r)  f = Flatten(p)
            g = Gemm<transB=1>(f, m, c)  y = Softmax(g) }""",
        slopes=weights["b"].reshape(4, 1, 1),
        **weights,
    )
    feeds = {"x": normal(2, 3, 8, 8, scale=0.1)}
    np.testing.assert_allclose(load(old).run(feeds)["y"], assert_agrees(modern, feeds).run(feeds)["y"], atol=1e-5)
