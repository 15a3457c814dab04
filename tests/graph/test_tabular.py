"""The operators of `ai.onnx.ml`, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

import bytemill
from tests.graph.onnx_files import ints, load, model_of, normal, run_onnxruntime
from tests.vision.checks import Live, assert_rows_are_alone, by_reference, check, node_model

ROWS = np.concatenate([normal(5, 3), np.zeros((1, 3), np.float32)])
WHOLE = np.round(ROWS * 2)
HOLES = np.where(ROWS > 0.5, np.float32(np.nan), ROWS)
LINEAR = {"coefficients": normal(9).tolist(), "intercepts": [0.5, 0.0, -1.0]}
CLASSIFIER = {"outputs": 2, "classlabels_ints": [7, 3, 5], **LINEAR}
CASES = [
    ("Scaler", ROWS, {"offset": [1.0, 2.0, 3.0], "scale": [0.5, 3.0, -1.0]}),
    ("Scaler", WHOLE.astype(np.int64), {"offset": [0.5], "scale": [3.0]}),
    ("Scaler", ROWS.astype(np.float64), {"offset": [0.5], "scale": [3.0]}),
    *(("Normalizer", ROWS, {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ("Binarizer", ROWS, {"threshold": 0.25}),
    ("Imputer", HOLES, {"imputed_value_floats": [7.0, 8.0, 9.0], "replaced_value_float": np.nan}),
    ("Imputer", WHOLE.astype(np.int64), {"imputed_value_int64s": [7], "replaced_value_int64": 1}),
    ("FeatureVectorizer", ROWS, {"inputdimensions": [2]}),
    ("FeatureVectorizer", WHOLE.astype(np.int32), {"inputdimensions": [5]}),
    ("OneHotEncoder", WHOLE, {"cats_int64s": [2, -1, 0]}),
    ("OneHotEncoder", WHOLE.astype(np.int64), {"cats_int64s": list(range(-9, 9)), "zeros": 0}),
    (
        "LabelEncoder",
        WHOLE.astype(np.int64),
        {"keys_int64s": [0, 2], "values_floats": [0.5, 9.0], "default_float": 3.0},
    ),
    ("LabelEncoder", np.round(HOLES), {"keys_floats": [0.0, np.nan], "values_int64s": [4, 5]}),
    ("LinearRegressor", ROWS, {"targets": 3, **LINEAR}),
    ("LinearRegressor", ROWS, {"coefficients": [1.0, 2.0, 3.0]}),
    *(
        ("LinearClassifier", ROWS, {"post_transform": transform, **CLASSIFIER})
        for transform in ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO")
    ),
]


def with_ml(model):
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 4))
    return model


def ml_model(op_type, x, attributes, *constants):
    model, feeds = node_model(op_type, Live(x), *constants, domain="ai.onnx.ml", **attributes)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    return with_ml(model), feeds


@pytest.mark.parametrize(("op_type", "x", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_operator(op_type, x, attributes):
    model, feeds = ml_model(op_type, x, attributes)
    check(model, feeds)
    assert_rows_are_alone(model, feeds)


def test_one_score_for_two_classes():
    attributes = {"coefficients": [1.0, -2.0, 3.0], "intercepts": [0.1], "post_transform": "LOGISTIC"}
    check(*ml_model("LinearClassifier", ROWS, {"outputs": 2, "classlabels_ints": [4, 6], **attributes}), by_reference)


def test_a_classifier_as_skl2onnx_writes_it_serves_its_map_as_a_tensor():
    text = """(float[N,3] x) => (int64[N] label, seq(map(int64, float)) scores) {
        z = MatMul(x, w)  p = Softmax(z)  best = ArgMax<axis=1>(p)
        found = ai.onnx.ml.ArrayFeatureExtractor(classes, best)
        real = Cast<to=1>(found)  flat = Reshape(real, all)  label = Cast<to=7>(flat)
        scores = ai.onnx.ml.ZipMap<classlabels_int64s=[3, 5]>(p)
    }"""
    model, feeds = with_ml(model_of(text, w=normal(3, 2), classes=np.int32([3, 5]), all=ints(-1))), {"x": ROWS}
    labels, maps = run_onnxruntime(model, feeds).values()
    check(model, feeds, [labels, np.float32([[row[3], row[5]] for row in maps])])
    assert_rows_are_alone(model, feeds)


def test_an_unknown_category_is_refused_where_the_model_asks():
    model, feeds = ml_model("OneHotEncoder", ints(1, 4), {"cats_int64s": [1, 2], "zeros": 0})
    with pytest.raises(bytemill.InvalidArgument, match="outside"):
        load(model).run(feeds)


@pytest.mark.parametrize(
    ("op_type", "attributes", "words"),
    [
        ("LinearClassifier", {"classlabels_strings": ["a", "b", "c"], **LINEAR}, "string.*class numbers"),
        ("LinearClassifier", {"classlabels_ints": [1, 2], **LINEAR}, "3 scores for 2 classes"),
        ("LinearRegressor", {"targets": 2, **LINEAR}, "9 coefficients"),
        ("Scaler", {"offset": [1.0, 2.0], "scale": [1.0]}, "offset has 2 numbers"),
    ],
)
def test_refusals(op_type, attributes, words):
    with pytest.raises(bytemill.UnsupportedModel, match=words):
        load(ml_model(op_type, ROWS, attributes)[0])
