import numpy as np
import pytest

from bytemill import InvalidArgument
from bytemill.loadtest.inputs import check_batch, complete_inputs
from bytemill.tensors import TensorSpec
from bytemill.wire import DTYPES

SEQUENCES = [TensorSpec("x", np.dtype("float32"), (-1, 5)), TensorSpec("offsets", np.dtype("int64"), (-1,))]


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
@pytest.mark.parametrize(("declared", "made"), [((-1, 3, -1), (4, 3, 32)), ((2,), (2,)), ((), ())])
def test_every_datatype_and_rank(dtype, declared, made):
    x = complete_inputs([TensorSpec("x", dtype, declared)], {}, {}, batch=4)["x"]
    assert (x.dtype, x.shape) == (dtype, made)


@pytest.mark.parametrize(
    ("given", "shapes", "rows", "offsets"),
    [
        ({}, {}, 64, [0, 32, 64]),
        ({}, {"x": (7, 5)}, 7, [0, 3, 7]),
        ({}, {"offsets": (4,)}, 96, [0, 32, 64, 96]),
        ({"x": np.zeros((10, 5), np.float32)}, {}, 10, [0, 5, 10]),
        ({"offsets": np.array([0, 1, 9])}, {}, 9, [0, 1, 9]),
    ],
)
def test_offsets_match_the_rows(given, shapes, rows, offsets):
    inputs = complete_inputs(SEQUENCES, given, shapes, batch=2)
    assert (inputs["x"].shape, inputs["offsets"].tolist()) == ((rows, 5), offsets)


def test_a_given_input_sets_the_batch_of_the_others():
    specs = [TensorSpec(name, np.dtype("float32"), (-1, 2)) for name in "ac"]
    assert complete_inputs(specs, {"c": np.zeros((6, 2), np.float32)}, {}, batch=1)["a"].shape == (6, 2)


@pytest.mark.parametrize(("shapes", "cause"), [({"y": (1,)}, "inputs are x, offsets"), ({"x": (10**12, 5)}, "1 GiB")])
def test_bad_shapes_are_refused(shapes, cause):
    with pytest.raises(InvalidArgument, match=cause):
        complete_inputs(SEQUENCES, {}, shapes, batch=1)


def test_a_batch_that_the_model_cannot_take_is_refused():
    check_batch(SEQUENCES, complete_inputs(SEQUENCES, {}, {}, batch=4), 4)
    frozen = [TensorSpec("x", np.dtype("float32"), (1, 5))]
    with pytest.raises(InvalidArgument, match=r"fixes the inputs as x \[1, 5\]"):
        check_batch(frozen, complete_inputs(frozen, {}, {}, batch=4), 4)
