"""NaN, infinities and the ends of each type, in a kernel and in constant folding, against Python's own arithmetic."""

import itertools
import math

import numpy as np
import pytest
from onnx.helper import np_dtype_to_tensor_dtype
from onnx.reference import ReferenceEvaluator

from tests.graph.test_elementwise import assert_equal, model_for, run

FLOATS = ["float16", "float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
WIDE = {"float64", "int64", "uint64", "uint32"}
POWERS = [0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 62, 63, 64]
SPECIAL = np.float32([np.nan, -np.inf, -7, -1e-40, 0, 7, np.inf])


def assert_run_and_folded(body, expected, **operands):
    """Give each choice of the operands as constants, from none to all of them."""
    for fixed in itertools.product([False, True], repeat=len(operands)):
        weights = {name: operands[name] for name in itertools.compress(operands, fixed)}
        feeds = {name: x for name, x in operands.items() if name not in weights}
        with np.errstate(invalid="ignore"):
            y = run(body, feeds, **weights)
        assert (y.dtype, y.shape) == (expected.dtype, expected.shape)
        np.testing.assert_array_equal(y, expected, f"with {list(weights)} constant")


@pytest.mark.parametrize(("op", "function"), [("Min", np.minimum), ("Max", np.maximum)])
def test_min_and_max_give_nan_from_either_side(op, function):
    a, b = SPECIAL[:, None], np.resize(SPECIAL, 131)
    assert_run_and_folded(f"y = {op}(a, b)", function(a, b), a=a, b=b)
    for scalar in np.float32([np.nan, 7]):
        assert_run_and_folded(f"y = {op}(a, b, a)", function(scalar, b), a=np.array(scalar), b=b)


@pytest.mark.parametrize(("low", "high"), [(np.nan, 1), (-1, np.nan), (-1, 1), (1, -1), (-np.inf, np.inf)])
def test_clip_is_a_max_and_then_a_min(low, high):
    low, high = np.array(low, np.float32), np.array(high, np.float32)
    expected = np.minimum(np.maximum(SPECIAL, low), high)
    assert_run_and_folded("y = Clip(x, low, high)", expected, x=SPECIAL, low=low, high=high)


@pytest.mark.parametrize("clamp", ["Relu(h)", "Max(zero, h)", "Clip(h, zero)"])
def test_a_clamp_within_a_layer_keeps_nan(clamp):
    x = SPECIAL[:, None]
    y = run(f"h = MatMul(x, w)  y = {clamp}", {"x": x}, w=np.ones((1, 1), np.float32), zero=np.float32(0))
    assert_equal(y, np.maximum(x, 0))


def test_a_nan_bound_after_a_layer_gives_nan():
    y = run("h = MatMul(x, w)  y = Min(h, n)", {"x": SPECIAL[:, None]}, w=np.float32([[1]]), n=np.float32("nan"))
    assert np.isnan(y).all()


@pytest.mark.parametrize("pool", ["GlobalMaxPool", "GlobalAveragePool", "MaxPool<kernel_shape=[5]>", "Softmax"])
def test_a_nan_anywhere_in_a_window_gives_nan(pool):
    x = np.where(np.eye(6, 5), np.nan, 3).astype(np.float32)[None]
    assert np.isnan(run(f"y = {pool}(x)", {"x": x}))[0].all(-1).tolist() == [True] * 5 + [False]


FUNCTIONS = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu Gelu<approximate="tanh">
    HardSigmoid HardSwish LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus
    Softsign Sqrt Swish Tan Tanh ThresholdedRelu Softmax Hardmax LpNormalization LpNormalization<p=1>"""
REDUCTIONS = "Sum Prod Max Min Mean SumSquare L1 L2 LogSum LogSumExp"


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_functions_and_reductions_treat_infinities_and_nan_as_onnx_does():
    calls = [f"{op}(x)" for op in FUNCTIONS.split()] + [f"Reduce{kind}(x, axes)" for kind in REDUCTIONS.split()]
    nodes = " ".join(f"y{i} = {call}" for i, call in enumerate(calls))
    body = f"{nodes} y = Concat<axis=1>({', '.join(f'y{i}' for i in range(len(calls)))})"
    feeds = {"x": np.float32(list(itertools.product([np.nan, -np.inf, np.inf, -2, 0, 0.75], repeat=2)))}
    (expected,) = ReferenceEvaluator(model_for(body, feeds, 24, axes=np.array([1]))).run(None, feeds)
    np.testing.assert_allclose(run(body, feeds, 24, axes=np.array([1])), expected, rtol=1e-5, atol=1e-6)


def edge_values(dtype):
    """Each power of two at which some type ends, and its neighbours, with both signs."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        # The last offset is just past a tie between two float32 values, by less than a float64 can hold.
        values = {s * (2**p + d) for p in POWERS for d in (-1, 0, 1, 2**p // 2**24 + 1) for s in (1, -1)}
        return np.array(sorted(v for v in values if np.iinfo(dtype).min <= v <= np.iinfo(dtype).max), dtype)
    just_past_ties = [1 + 2**-11 + 2**-30, 2**-25 + 2**-60, 65520 - 2**-20]  # between two float16 values
    others = [0, 0.5, 1.5, 1.5 * 2**62, 1.5 * 2**63, 1e-300, 1e300, np.inf, np.nan, *just_past_ties]
    with np.errstate(over="ignore"):
        x = np.array([2.0**p for p in POWERS] + others).astype(dtype)
        x = np.concatenate([x, np.nextafter(x, x.dtype.type(0)), np.nextafter(x, x.dtype.type(np.inf))])
    return np.concatenate([x, -x])


def as_integer(value, dtype):
    limits = np.iinfo(dtype)
    if isinstance(value, float):
        if math.isnan(value) or (limits.bits < 64 and abs(value) >= 2**63):
            return 0
        value = int(min(max(value, -(2**63)), limits.max if limits.bits == 64 else math.inf))
    return (value - limits.min) % 2**limits.bits + limits.min


@pytest.mark.parametrize("source", [*FLOATS, *INTEGERS, "bool"])
def test_every_cast_at_the_edges_of_its_types(source):
    x = edge_values(source)
    for target in [*FLOATS, *INTEGERS, "bool"]:
        with np.errstate(over="ignore"):
            is_integer = target in INTEGERS
            expected = np.array([as_integer(v, target) for v in x.tolist()], target) if is_integer else x.astype(target)
        if target == "float16":  # which is a storage type only, and so is read back as float32
            body, expected = "h = Cast<to=10>(x)  y = Cast<to=1>(h)", expected.astype(np.float32)
        else:
            body = f"y = Cast<to={np_dtype_to_tensor_dtype(np.dtype(target))}>(x)"
        np.testing.assert_array_equal(run(body, {}, x=x), expected, f"folded to {target}", strict=True)
        if source not in WIDE or target not in {*WIDE, "bool"}:
            np.testing.assert_array_equal(run(body, {"x": x}), expected, f"run to {target}", strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("exponent", [0.5, -0.5, 0.75])
def test_a_fractional_power_of_an_infinity_or_a_zero_is_ieee_pow(dtype, exponent):
    x = np.array([-np.inf, -4, -0.0, 0, 1, np.inf, np.nan], dtype)
    ends = (np.inf, 0) if exponent > 0 else (0, np.inf)
    expected = np.array([ends[0], np.nan, ends[1], ends[1], 1, ends[0], np.nan], dtype)
    assert_run_and_folded("y = Pow(x, exponent)", expected, x=x, exponent=np.array(exponent, dtype))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_float16_constant_is_resized_as_a_float16_input_is(mode):
    x, scales = np.arange(16, dtype=np.float16).reshape(1, 1, 4, 4), np.float32([1, 1, 2, 2])
    body = f'resized = Resize <mode = "{mode}"> (x, "", scales)  y = Cast <to = 1> (resized)'
    np.testing.assert_array_equal(run(body, {}, x=x, scales=scales), run(body, {"x": x}, scales=scales), strict=True)
