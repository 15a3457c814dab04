"""Runs ONNX's own tests of the operators that we list, and knows the reasons for which one may be refused."""

import dataclasses
import re
import warnings

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import bytemill
from bytemill.graph.onnx.operators import OPERATORS
from bytemill.graph.onnx.subgraphs import nodes_in
from tests.graph.onnx_files import load, run_onnxruntime

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    ALL_CASES = load_model_tests(kind="node")
CASES = [
    case
    for case in ALL_CASES
    if all((node.domain, node.op_type) in OPERATORS for node in nodes_in(case.model.graph.node))
]

# From a reason, as the docs give it, to a pattern in the refusal.
REFUSED = {
    "Bfloat16, floats of 8 bits or fewer, or integers below 8 bits that are not 4-bit weights": (
        r"(bfloat16|float[468]_?e\w*|int[24])\b.* not supported"
    ),
    "Strings": r"tensors of string",
    "A sequence or an optional as the model's input or output": r"must be a tensor",
    "Float64 in a layer or Gelu": r"is float64; it must be float32",
    "Dropout in training mode": r"training mode is not",
}
# For the tests that run and miss their own tolerance: a pattern in their names, and the absolute tolerance that they
# must meet in its place. Where a test is an expansion, the operator that it expands passes the same test.
INEXACT = {
    "Not refused, but off in the last digits: an expansion that rounds to float16 after every node": (
        r"fp16.*_expanded",
        1e-3,
    ),
    "Not refused, but off by 3e-8: an expansion of LogSoftmax that loses a result near zero": (
        r"small_log.*_expanded",
        5e-8,
    ),
    "Not refused, but off by 2e-7: an inverse DFT whose test holds a rounding error": (r"test_dft_inverse", 3e-7),
}
# How an operator says that one of its inputs cannot be fed.
MUST_BE_FROZEN = r"must be (a )?constant|must not depend on"
# Their expected values are one draw of NumPy's generator. test_random_operators.py checks the distributions.
DRAWN = "Not refused, but random, and the test expects NumPy's draw"
# Its expected values count the overhang of ceil_mode, against ONNX's specification and its other tests.
COUNTS_OVERHANG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"

_refusals = {}


def refusal_of(case):
    """None if the case passes, or the reason for which it is refused. Anything else raises."""
    if case.name not in _refusals:
        try:
            check_frozen_and_live(case)
            _refusals[case.name] = None
        except bytemill.UnsupportedModel as error:
            reasons = [reason for reason, pattern in REFUSED.items() if re.search(pattern, str(error))]
            if not reasons:
                raise
            _refusals[case.name] = reasons[0]
        except AssertionError:
            if case.name.startswith("test_bernoulli"):
                return _refusals.setdefault(case.name, DRAWN)
            reasons = [reason for reason, (pattern, _) in INEXACT.items() if re.search(pattern, case.name)]
            if not reasons:
                raise
            check_frozen_and_live(dataclasses.replace(case, atol=INEXACT[reasons[0]][1]))
            _refusals[case.name] = reasons[0]
    return _refusals[case.name]


def check_frozen_and_live(case):
    """With no input fed, with the first, and with every one that may be."""
    everything = range(len(case.model.graph.input))
    live = [0] if everything and passes_unless_frozen(case, [0]) else []
    if everything[1:] and not passes_unless_frozen(case, everything):
        for index in everything[1:]:
            live += [index] if passes_unless_frozen(case, [*live, index]) else []
    check(case, [])


def passes_unless_frozen(case, live):
    try:
        check(case, live)
    except bytemill.UnsupportedModel as error:
        if re.search(MUST_BE_FROZEN, str(error)):
            return False
        raise
    return True


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def check(case, live):
    """The inputs whose numbers are not in `live` are frozen as weights."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    inputs, outputs = case.data_sets[0]
    feeds = dict(zip((entry.name for entry in model.graph.input), inputs, strict=True))
    for index, entry in enumerate(model.graph.input):
        if index not in live and entry.type.HasField("tensor_type"):
            model.graph.initializer.append(onnx.numpy_helper.from_array(as_array(feeds.pop(entry.name)), entry.name))
    results = load(model).run({name: as_array(value) for name, value in feeds.items()})
    if case.name == COUNTS_OVERHANG:
        outputs = run_onnxruntime(model, feeds).values()
    for result, expected in zip(results.values(), map(as_array, outputs), strict=True):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(result, expected, rtol=case.rtol, atol=case.atol, strict=True)
        else:
            np.testing.assert_array_equal(result, expected, strict=True)
