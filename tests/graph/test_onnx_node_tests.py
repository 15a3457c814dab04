"""ONNX's own tests of every operator that we list. Each passes, or is an expected failure for a documented reason."""

import re
from unittest import mock

import pytest

from bytemill.graph.onnx.operators import OPERATORS
from tests.graph import operator_docs
from tests.graph.node_tests import CASES, refusal_of
from tests.graph.onnx_files import assert_agrees, model_of, normal


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(case):
    if reason := refusal_of(case):
        pytest.xfail(reason)


def test_every_standard_operator_has_node_tests():
    tested = {node.op_type for case in CASES for node in case.model.graph.node if not node.domain}
    # ONNX has none for these outside a subgraph, so they have tests of ours.
    without_any = {"MaxRoiPool", "SimplifiedLayerNormalization", "Optional", "ConcatFromSequence"}
    without_any |= {"SequenceAt", "SequenceConstruct", "SequenceErase"}
    without_any |= {"Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform"}
    assert tested == {op_type for domain, op_type in OPERATORS if not domain} - without_any


def test_the_docs_list_every_operator():
    page = operator_docs.PAGE.read_text()
    assert page == operator_docs.with_list(page), "run: python -m tests.graph.operator_docs"


def test_the_docs_count_the_node_tests():
    page = operator_docs.PAGE.read_text()
    assert page == operator_docs.with_counts(page), "run: python -m tests.graph.operator_docs --count"


def test_the_operator_that_the_docs_add_works():
    page = operator_docs.PAGE.with_name("contributing.md").read_text()
    text = "(float[N,3,8] x) => (float[] y) { y = Elu<alpha=0.5>(x) }"
    with mock.patch.dict(OPERATORS):
        exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
        assert_agrees(model_of(text), {"x": normal(2, 3, 8)})
