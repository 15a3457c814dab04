"""ONNX's own tests of every operator that we list. Each passes, or is an expected failure for a documented reason."""

import re
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import bytemill
from bytemill.graph.onnx_ops import OPERATORS
from tests.graph.onnx_files import assert_agrees, load, model_of, normal, run_onnxruntime

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = [
        case
        for case in load_model_tests(kind="node")
        if all((node.domain, node.op_type) in OPERATORS for node in case.model.graph.node)
    ]

DOCS = Path(__file__).parents[2] / "docs"
FOR_SHAPES_ONLY = {"Ceil", "ConstantOfShape", "Equal", "Floor", "Mod", "Where"}
# From a pattern in the test's name to words of its refusal.
REFUSED = {
    r"(?i)bfloat16|float[468]e|e[45]m[23]|int[24]|string": "not supported",
    r"float64_int..|flexattention_double|geglu_double|mvn_epsilon": "float64",
    r"training_mode|training_dropout(_default)?(_mask)?$": "training mode",
    r"test_(max|min)_(float64|u?int64|uint32)": "not supported on",
    r"identity_(sequence|opt)": "must be a tensor",
    r"mod_.*(float|fmod)": "fmod",
}
# Its expected values count the overhang of ceil_mode, against ONNX's specification and its other tests.
COUNTS_OVERHANG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def check(case, live):
    """Inputs after the first `live` are frozen as weights."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    inputs, outputs = case.data_sets[0]
    feeds = dict(zip((entry.name for entry in model.graph.input), inputs, strict=True))
    for name in list(feeds)[live:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(as_array(feeds.pop(name)), name))
    results = load(model).run({name: as_array(value) for name, value in feeds.items()})
    if case.name == COUNTS_OVERHANG:
        outputs = run_onnxruntime(model, feeds).values()
    for result, expected in zip(results.values(), map(as_array, outputs), strict=True):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(result, expected, rtol=case.rtol, atol=case.atol, strict=True)
        else:
            np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(case):
    on_shapes = all(node.op_type in FOR_SHAPES_ONLY for node in case.model.graph.node)
    try:
        check(case, live=0 if on_shapes else 1)
    except bytemill.UnsupportedModel as error:
        excuses = [words for pattern, words in REFUSED.items() if re.search(pattern, case.name)]
        if case.name.endswith("_expanded") or "_expanded_ver" in case.name:  # another operator, written in ours
            excuses.append("shapes and constants only")
        assert any(words in str(error) for words in excuses), error
        pytest.xfail(str(error))
    if case.model.graph.node[0].op_type in (
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Max",
        "Min",
        "Concat",
        "Gather",
        "Gemm",
        "MatMul",
    ):
        check(case, live=2 if "expanded" not in case.name else 1)


def test_every_standard_operator_has_node_tests():
    tested = {node.op_type for case in CASES for node in case.model.graph.node}
    without_any = {"MaxRoiPool"}
    assert tested == {op_type for domain, op_type in OPERATORS if not domain} - without_any


def test_the_docs_list_every_operator():
    listed = set(re.findall(r"\w+", (DOCS / "onnx-models.md").read_text()))
    assert [op_type for _, op_type in OPERATORS if op_type not in listed] == []


def test_the_operator_that_the_docs_add_works():
    page = (DOCS / "adding-an-operator.md").read_text()
    text = "(float[N,3,8] x) => (float[] y) { y = Elu<alpha=0.5>(x) }"
    with mock.patch.dict(OPERATORS):
        exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
        assert_agrees(model_of(text), {"x": normal(2, 3, 8)})
