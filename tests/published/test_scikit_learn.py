"""What skl2onnx writes for scikit-learn's pipelines, fitted on its wine data, against scikit-learn's own answers."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn import compose, datasets, decomposition, impute, linear_model, neural_network, preprocessing
from sklearn.pipeline import make_pipeline

from tests.graph.onnx_files import load

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore::DeprecationWarning")

ROWS, KINDS = datasets.load_wine(return_X_y=True)
ROWS = np.column_stack([ROWS, np.arange(len(ROWS)) % 3]).astype(np.float32)  # the last column is a category
PREPARATIONS = {
    "standard": lambda: [preprocessing.StandardScaler()],
    "imputed": lambda: [impute.SimpleImputer(), preprocessing.MinMaxScaler(), preprocessing.Normalizer()],
    "reduced": lambda: [preprocessing.RobustScaler(), decomposition.PCA(5)],
    "columns": lambda: [
        compose.make_column_transformer(
            (preprocessing.StandardScaler(), [0, 6, 9]), (preprocessing.OneHotEncoder(), [13])
        )
    ],
}
CLASSIFIERS = {
    "logistic": linear_model.LogisticRegression,
    "sgd": lambda: linear_model.SGDClassifier(loss="log_loss", random_state=0),
    "mlp": lambda: neural_network.MLPClassifier((16,), max_iter=50, random_state=0),
}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("classifier", CLASSIFIERS)
@pytest.mark.parametrize("preparation", PREPARATIONS)
def test_classifiers(preparation, classifier, classes):
    pipeline = make_pipeline(*PREPARATIONS[preparation](), CLASSIFIERS[classifier]()).fit(ROWS, KINDS % classes * 10)
    model = load(to_onnx(pipeline, ROWS[:1]))
    labels, scores = model.run({"X": ROWS}).values()
    np.testing.assert_array_equal(labels, pipeline.predict(ROWS))
    if hasattr(pipeline, "predict_proba"):
        np.testing.assert_allclose(scores, pipeline.predict_proba(ROWS), atol=1e-4)
    assert model.batching == "rows"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("regressor", [linear_model.Ridge(), neural_network.MLPRegressor(max_iter=20, random_state=0)])
def test_regressors(regressor, dtype):
    rows = ROWS[:, 1:].astype(dtype)
    pipeline = make_pipeline(preprocessing.StandardScaler(), regressor).fit(rows, ROWS[:, 0])
    (predicted,) = load(to_onnx(pipeline, rows[:1])).run({"X": rows}).values()
    np.testing.assert_allclose(predicted[:, 0], pipeline.predict(rows), atol=1e-4)
