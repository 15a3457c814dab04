"""ArgMax and ArgMin against NumPy, in which the first NaN wins, and otherwise the first of equal values."""

import numpy as np
import pytest

from tests.vision.checks import Live, check, node_model

VALUES = np.array([np.nan, -np.inf, -3e38, -1, -0.0, 0, 1e-45, 1, 1, 3e38, np.inf], np.float32)


@pytest.mark.parametrize("op_type", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("inner", [1, 19])
@pytest.mark.parametrize("length", [1, 2, 3, 5, 6, 16, 37])
def test_ties_and_nans(op_type, last, inner, length):
    random = np.random.default_rng(length)
    x = np.concatenate([random.choice(values, (100, length, inner)) for values in (VALUES, VALUES[1:])])
    find = np.argmax if op_type == "ArgMax" else np.argmin
    expected = length - 1 - find(x[:, ::-1], 1) if last else find(x, 1)
    check(*node_model(op_type, Live(x), axis=1, keepdims=0, select_last_index=last), expected=[expected], tolerance=0)
