"""The operators beyond vision, with wild attributes, damaged bytes and bad indices."""

import numpy as np
import pytest

import bytemill
from tests.graph.onnx_files import ints, load, normal
from tests.vision.checks import Live, floats, node_model
from tests.vision.test_damaged_nodes import damaged_runs

CUBE, ROWS = Live(normal(2, 4, 3), free=True), Live(normal(4, 3), free=True)
PLACES = ints(0, 2, -1, 1).reshape(2, 2, 1)
ML = {"domain": "ai.onnx.ml"}
NODES = [
    ("GatherElements", [CUBE, PLACES], {"axis": 1}),
    ("GatherND", [CUBE, PLACES], {"batch_dims": 1}),
    ("ScatterElements", [CUBE, PLACES, normal(2, 2, 1)], {"axis": 1, "reduction": "add"}),
    ("ScatterND", [ROWS, PLACES, normal(2, 2, 3)], {}),
    ("TopK", [CUBE, ints(2)], {"axis": 1, "largest": 0}),
    ("ArgMax", [CUBE], {"axis": 1, "select_last_index": 1}),
    ("CumSum", [CUBE, np.int64(1)], {"reverse": 1}),
    ("ReduceLogSumExp", [CUBE, ints(0, 2)], {"keepdims": 0}),
    ("LogSoftmax", [CUBE], {"axis": 1}),
    ("OneHot", [Live(ints(0, 3)), np.int64(4), floats(0, 1)], {"axis": 0}),
    ("Trilu", [CUBE, np.int64(1)], {"upper": 0}),
    ("Range", [np.int64(1), np.int64(9), np.int64(2)], {}),
    ("ReverseSequence", [CUBE, ints(1, 2, 0, 2)], {"time_axis": 0, "batch_axis": 1}),
    ("Einsum", [CUBE, normal(3, 4)], {"equation": "...ab,ba->...a"}),
    ("DFT", [Live(normal(2, 4, 2)), np.int64(6), np.int64(1)], {"inverse": 1, "onesided": 1}),
    ("STFT", [Live(normal(1, 20, 1)), np.int64(3), None, np.int64(8)], {"onesided": 1}),
    ("HannWindow", [np.int64(8)], {"periodic": 0, "output_datatype": 1}),
    ("MelWeightMatrix", [np.int64(4), np.int64(16), np.int64(8000), np.float32(0), np.float32(4000)], {}),
    ("SoftmaxCrossEntropyLoss", [ROWS, ints(0, 2, 9, 1), normal(3)], {"ignore_index": 9}),
    ("CausalConvWithState", [CUBE, normal(4, 1, 2)], {"dilation": 2}),
    ("BitCast", [CUBE], {"to": 6}),
    ("FeatureVectorizer", [Live(normal(4, 3))], {"inputdimensions": [5], **ML}),
    ("LinearRegressor", [ROWS], {"coefficients": [1.0] * 6, "targets": 2, **ML}),
    ("ArrayFeatureExtractor", [ROWS, ints(0, 2)], ML),
    (
        "embedding_bag",
        [Live(ints(0, 3), True), Live(ints(0, 2), True), None, normal(4, 3)],
        {"bits": 4, "domain": "bytemill"},
    ),
]


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), NODES, ids=[node[0] for node in NODES])
def test_a_damaged_node_runs_or_is_refused(op_type, inputs, attributes, tmp_path):
    assert 0 < damaged_runs(node_model, op_type, inputs, attributes, tmp_path, seeds=25) < 25


@pytest.mark.parametrize("index", [4, -5, 2**40, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize(
    ("op_type", "shape", "others"),
    [
        ("Gather", (2,), []),
        ("GatherElements", (2, 1), []),
        ("GatherND", (2, 1), []),
        ("ScatterElements", (2, 1), [normal(2, 1)]),
        ("ScatterND", (2, 1), [normal(2, 3)]),
    ],
)
def test_an_index_out_of_range_is_refused_by_its_value(op_type, shape, others, index):
    model, feeds = node_model(op_type, ROWS, Live(ints(0, index).reshape(shape)), *others)
    with pytest.raises(bytemill.InvalidArgument, match=f"index {index} is outside an axis of 4"):
        load(model).run(feeds)
