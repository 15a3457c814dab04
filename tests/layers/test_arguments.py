"""Constructor arguments: every form that is accepted, and every refusal, which must name the argument."""

import numpy as np
import pytest

import bytemill

from . import trials
from .harness import assert_same_bits, brief, refused

NAN, INF = float("nan"), float("inf")
NOT_SCALES = [0, -1.0, NAN, INF, 1e39, 1e-50, "1", None, [], [1.0, 2.0], 1j, 10**400]
NOT_COUNTS = [0, -1, 1.5, "2", None, [1], [1, 1, 1], [1, 0], [[1, 1]], [1, [1]], NAN, 2**63, 10**30]
NOT_PADS = [-1, 0.5, "same", None, [1, 1], [1, 1, 1, -1], [1] * 5, 2**63]
NOT_FLAGS = ["no", None, [True, False], 2]
NOT_BOUNDS = [(1, 0), (0,), (0, 1, 2), (NAN, 1), 6, "ab"]
NOT_TYPES = ["float64", "int16", "bytes", "", 8, ["uint8"], np.floating, dict]


def zeros(shape, dtype):
    return np.zeros(shape, dtype)


CONV = trials.conv((1, 5, 5, 4), 6, (3, 3), groups=2, post_ops=["sum"])
FLOAT_CONV = trials.float_conv((1, 5, 5, 4), 6, (3, 3), groups=2)
GEMM = trials.gemm(2, 3, 4)
SEQUENCE_POOL = trials.sequence_pool("sum", [2, 1], 3)
MAX_POOL = trials.window_pool("MaxPool", (1, 5, 5, 4), [2, 2])
AVERAGE_POOL = trials.window_pool("AveragePool", (1, 5, 5, 4), [2, 2], input_dtype="uint8")

WINDOW = {"strides": NOT_COUNTS, "pads": NOT_PADS}
CONVOLUTION = WINDOW | {"dilations": NOT_COUNTS, "groups": [0, -2, 4, 7, 1.5, "2", None, [2, 2]], "clamp": NOT_BOUNDS}
POOL = WINDOW | {
    "kernel": [[], [0, 2], [-2, 2], [2] * 4, [1.5, 2], "22", None, [[2, 2]], [2**63, 2]],
    "input_dtype": [*NOT_TYPES, "int32", "float16", None],
    "ceil_mode": NOT_FLAGS,
}
SCALES = {"input_scale": NOT_SCALES, "output_scale": NOT_SCALES}
ZERO_POINTS = {
    name: [-1, 256, 0.5, NAN, "0", None, [1, 2], 2**64] for name in ("input_zero_point", "output_zero_point")
}

BAD_VALUES = [
    (
        CONV,
        {
            **CONVOLUTION,
            **SCALES,
            **ZERO_POINTS,
            "weight": [
                *(zeros((6, 2, 3, 3), dtype) for dtype in ("float32", "int32", "bool")),
                *(zeros(shape, "int8") for shape in [(), (6,), (6, 2, 1, 1, 1, 1), (0, 2, 3, 3), (6, 2, 0, 3)]),
                None,
            ],
            "bias": [zeros(5, "int32"), zeros((6, 2), "int32"), zeros(6, "int64"), zeros(6, "float64"), "1"],
            "weight_layout": ["hwio", "", None, ["oihw"]],
            "weight_scale": [*NOT_SCALES, [1.0] * 5 + [0.0], np.ones((2, 3))],
            "weight_zero_point": [128, -129, 0.5, [0] * 5, [0] * 5 + [200], None],
            "input_dtype": [*NOT_TYPES, "float32", "int32", None],
            "output_dtype": [*NOT_TYPES, "float16", None],
            "residual_dtype": [*NOT_TYPES, "float16"],
            "residual_scale": [NAN, INF, -1e39, "1", [1.0, 2.0]],
            "residual_zero_point": [-1, 256, 0.5],
            "post_ops": [["gelu"], ["sum", "sum"], ["sum", "relu", "sum"], ["relu", "relu"], [None], [["sum"]], 1],
            "rounding": ["up", "", None, ["down"]],
            "clamp_before_sum": NOT_BOUNDS,
        },
    ),
    (
        FLOAT_CONV,
        {
            **CONVOLUTION,
            "weight": [zeros((6, 2, 3, 3), "float64"), zeros((6, 2, 3, 3), "int8"), zeros(6, "float32")],
            "bias": [zeros(5, "float32"), zeros(6, "int32")],
            "add_residual": NOT_FLAGS,
        },
    ),
    (
        GEMM,
        {
            "weight": [
                *(zeros((3, 4), dtype) for dtype in ("float64", "int8")),
                *(zeros(shape, "float16") for shape in [(4,), (1, 3, 4), (0, 4), (3, 0)]),
                *(np.full((3, 4), value, "float32") for value in (65520, -1e9, INF, NAN)),
                np.full((3, 4), INF, "float16"),
            ],
            "bias": [zeros(3, "float32"), zeros((2, 4), "float32"), zeros(4, "float16"), zeros(4, "float64")],
            "alpha": [NAN, INF, 1e39, "1", None, [1.0, 2.0]],
            "beta": [NAN, INF, 1e39, "1", None, [1.0, 2.0]],
            "transposed": NOT_FLAGS,
            "relu": NOT_FLAGS,
            "input_dtype": [*NOT_TYPES, "uint8", None],
        },
    ),
    (SEQUENCE_POOL, {"mode": ["mean", "", None, 0, ["sum"]], "pad_value": ["0", None, [1.0, 2.0]]}),
    (MAX_POOL, {**POOL, "dilations": NOT_COUNTS}),
    (AVERAGE_POOL, {**POOL, **SCALES, **ZERO_POINTS, "count_include_pad": NOT_FLAGS}),
]


@pytest.mark.parametrize(
    ("trial", "name", "values"),
    [pytest.param(trial, name, bad[name], id=f"{trial.kind} {name}") for trial, bad in BAD_VALUES for name in bad],
)
def test_a_bad_value_is_refused_by_name(subtests, trial, name, values):
    for value in values:
        with subtests.test(brief(value)[:40]), refused(name):
            trial.changed(**{name: value}).build()


@pytest.mark.parametrize(
    ("trial", "arguments", "named"),
    [
        (CONV, {"output_dtype": "float32", "output_zero_point": 1}, "output_zero_point"),
        (CONV, {"residual_dtype": "float32", "residual_zero_point": 1}, "residual_zero_point"),
        (CONV, {"residual_dtype": "int8", "residual_zero_point": 128}, "residual_zero_point"),
        (CONV, {"input_dtype": "int8", "input_zero_point": 128}, "input_zero_point"),
        (CONV, {"output_dtype": "int32", "output_zero_point": 2**31}, "output_zero_point"),
        (CONV, {"input_scale": 1e30, "weight_scale": 1e30, "output_scale": 1e30}, "scale"),
        (CONV, {"input_scale": 1e20, "output_scale": 1e-30}, "scale"),
        (CONV, {"residual_scale": 1e30, "output_scale": 1e-30}, "residual_scale"),
        (CONV, {"weight": zeros((3, 3, 3, 2, 2), "int8"), "weight_layout": "ghwio"}, "groups"),
        (GEMM, {"alpha": 1e6}, "weight"),
        (AVERAGE_POOL, {"input_scale": 1e30, "output_scale": 1e-30}, "scale"),
    ],
    ids=lambda value: getattr(value, "kind", None) or " ".join(value) if not isinstance(value, str) else value,
)
def test_values_that_do_not_go_together_are_refused(trial, arguments, named):
    with refused(named):
        trial.changed(**arguments).build()


@pytest.mark.parametrize(("weight", "weight_zero_point"), [(127, 0), (-128, 0), (127, -128), (0, 127)])
@pytest.mark.parametrize("input_zero_point", [0, 128, 200])
def test_a_sum_that_could_wrap_is_refused(isa, weight, weight_zero_point, input_zero_point):
    largest_term = abs(weight - weight_zero_point) * max(input_zero_point, 255 - input_zero_point)
    weights = np.full((2, (2**31 - 1) // largest_term + 1), weight_zero_point, np.int8)
    weights[1] = weight
    with refused("weight"):
        bytemill.Conv(weights, weight_zero_point=weight_zero_point, input_zero_point=input_zero_point)


def test_a_refusal_says_what_was_given_and_what_is_wanted():
    with refused("rounding", "sideways", "nearest", "down") as caught:
        CONV.changed(rounding="sideways").build()
    assert isinstance(caught.value, ValueError) and isinstance(caught.value, bytemill.Error)


@pytest.mark.parametrize(
    ("name", "plain", "forms"),
    [
        ("input_scale", 2.0, [2, np.float16(2), np.float64(2), np.int64(2), [2.0], np.array(2.0), np.array([2.0])]),
        ("input_zero_point", 7, [np.uint8(7), np.int64(7), [7], np.array(7, np.uint8), np.array([7])]),
        ("weight_scale", 0.01, [[0.01], [0.01] * 6, (0.01,) * 6, np.full(6, 0.01), np.float32(0.01)]),
        ("weight_zero_point", -3, [[-3], [-3] * 6, np.full(6, -3, np.int8), np.full(6, -3), np.int8(-3)]),
        ("residual_scale", -0.5, [np.float32(-0.5), [-0.5]]),
        ("strides", 1, [np.int32(1), [1, 1], (1, 1), np.ones(2, np.uint8)]),
        ("pads", 0, [np.int64(0), [0] * 4, np.zeros(4, np.int64)]),
        ("groups", 2, [np.int64(2)]),
        ("post_ops", ["sum"], [("sum",)]),
        ("output_dtype", "uint8", [np.uint8, np.dtype(np.uint8)]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_numbers_may_come_as_python_or_numpy_values_lists_or_arrays(name, plain, forms):
    expected = CONV.changed(**{name: plain}).expected
    for form in forms:
        assert_same_bits(CONV.changed(**{name: form}).build()(*CONV.inputs), expected, repr(form))
