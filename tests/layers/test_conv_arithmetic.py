"""Conv's sums and epilogue at the values where an inexact shortcut would show."""

import itertools

import numpy as np
import pytest

from .draws import ALL_TYPES, BYTE_TYPES, POST_OPS
from .harness import check
from .trials import conv
from .values import extremes, seeded, signed_zeros, tensor, with_edge_floats

INT32 = np.iinfo(np.int32)
CHANNELS = 72
each_family = pytest.mark.parametrize("groups", [1, 3, 9, 18, CHANNELS])
each_output = pytest.mark.parametrize("output_dtype", ALL_TYPES)


def layer_of(groups, **arguments):
    return conv((1, 4, 7, CHANNELS), CHANNELS, (3, 3), groups=groups, pads=1, **arguments)


def ends(dtype):
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


@each_family
@pytest.mark.parametrize("input_dtype", BYTE_TYPES)
@pytest.mark.parametrize("weight_dtype", BYTE_TYPES)
def test_extreme_values_against_extreme_zero_points(groups, input_dtype, weight_dtype):
    base = layer_of(groups, input_dtype=input_dtype, weight_dtype=weight_dtype, output_dtype="int32", fill=extremes)
    for input_zero_point, weight_zero_point in itertools.product(ends(input_dtype), {0, *ends(weight_dtype)}):
        trial = base.changed(input_zero_point=input_zero_point, weight_zero_point=weight_zero_point)
        check(trial)
        for x, w in itertools.product(ends(input_dtype), ends(weight_dtype)):
            weight = np.full_like(trial.arguments["weight"], w)
            check(trial.changed(weight=weight).fed(np.full_like(trial.inputs[0], x)))


@each_family
@pytest.mark.parametrize("limit", [63, 64, 65])
def test_weights_at_the_limit_of_16_bit_pair_sums(groups, limit):
    trial = layer_of(groups, output_dtype="int32")
    weight = seeded(limit).choice(np.array([-limit, limit], np.int8), trial.arguments["weight"].shape)
    check(trial.changed(weight=weight).fed(np.full_like(trial.inputs[0], 255)))


@each_family
@pytest.mark.parametrize("position", [0, -1])
def test_one_large_pair_among_small_weights(groups, position):
    trial = layer_of(groups, output_dtype="int32")
    weight = trial.arguments["weight"] // 4
    weight[position] = 127
    check(trial.changed(weight=weight).fed(np.full_like(trial.inputs[0], 255)))


@pytest.mark.parametrize(("weight", "weight_zero_point"), [(127, 0), (-128, 0), (127, -128), (-128, 127)])
@pytest.mark.parametrize("input_zero_point", [0, 128, 255])
def test_the_deepest_sum_that_fits_int32(weight, weight_zero_point, input_zero_point):
    largest_term = abs(weight - weight_zero_point) * max(input_zero_point, 255 - input_zero_point)
    depth = INT32.max // largest_term
    zero_points = {"weight_zero_point": weight_zero_point, "input_zero_point": input_zero_point}
    trial = conv((2, depth), 3, (), output_dtype="int32", bias=None, **zero_points)
    x = np.repeat(np.array([[0], [255]], np.uint8), depth, axis=1)
    check(trial.changed(weight=np.full((3, depth), weight, np.int8)).fed(x))


@pytest.mark.parametrize("channels", [512, 2048, 7300])
def test_deep_3x3_windows_of_extreme_values(channels):
    trial = conv((1, 4, 4, channels), 16, (3, 3), pads=1, output_dtype="int32", input_zero_point=0, fill=extremes)
    weight = trial.arguments["weight"].copy()
    weight[0], weight[1] = 127, -128
    check(trial.changed(weight=weight).fed(np.full_like(trial.inputs[0], 255)))


@each_family
@each_output
def test_a_bias_that_pushes_the_sum_past_int32(groups, output_dtype):
    rng = seeded(groups)
    bias = np.where(rng.random(CHANNELS) < 0.5, extremes(rng, "int32", CHANNELS), tensor(rng, "int32", CHANNELS))
    trial = layer_of(groups, output_dtype=output_dtype, bias=bias)
    check(trial)
    check(trial.changed(input_scale=2.0**-25, weight_scale=1.0, output_scale=1.0))
    check(layer_of(groups, output_dtype=output_dtype, bias=bias, weight_zero_point=5, post_ops=["sum", "relu"]))


@each_family
@pytest.mark.parametrize("output_zero_point", [0, 1, -1000, 2**24 + 1, INT32.max, INT32.min])
def test_plain_int32_sums_never_pass_through_float(groups, output_zero_point):
    bias = seeded(groups).integers(-(2**30), 2**30, CHANNELS, np.int32)
    trial = layer_of(groups, output_dtype="int32", bias=bias, output_zero_point=output_zero_point)
    check(trial)
    check(trial.changed(input_scale=0.5, weight_scale=4.0, output_scale=2.0))
    # Any one of these sends every channel through float.
    check(trial.changed(weight_scale=[1.0] * (CHANNELS - 1) + [2.0]))
    check(trial.changed(post_ops=["relu"]))


@each_family
@each_output
@pytest.mark.parametrize("rounding", ["nearest", "down"])
def test_ties_under_an_odd_zero_point(groups, output_dtype, rounding):
    def small(rng, dtype, shape):
        return rng.integers(-2, 3, shape, dtype)

    halving = {"input_scale": 0.5, "weight_scale": 1.0, "output_scale": 1.0, "input_zero_point": 0, "bias": None}
    output = {"output_dtype": output_dtype, "output_zero_point": {"float32": 0}.get(output_dtype, 77)}
    check(layer_of(groups, input_dtype="int8", fill=small, rounding=rounding, **halving, **output))


@each_family
@each_output
@pytest.mark.parametrize("rounding", ["nearest", "down"])
def test_multipliers_from_subnormal_to_overflowing(groups, output_dtype, rounding):
    scales = np.geomspace(1e-44, 1e38, CHANNELS).astype(np.float32)
    trial = layer_of(groups, output_dtype=output_dtype, rounding=rounding, weight_scale=scales, output_scale=1.0)
    check(trial.changed(input_scale=1.0))
    check(trial.changed(input_scale=1e-10, post_ops=["relu"]))  # some multipliers are 0, and some results -0


@each_family
@each_output
@pytest.mark.parametrize("residual_dtype", ALL_TYPES)
def test_every_epilogue(groups, output_dtype, residual_dtype):
    residual = {"residual_dtype": residual_dtype, "residual_scale": -0.21}
    residual["residual_zero_point"] = 0 if residual_dtype == "float32" else 19
    for post_ops, bias_dtype in zip(POST_OPS, itertools.cycle(["float32", "int32", "float32"])):
        arguments = residual if "sum" in post_ops else {}
        check(layer_of(groups, output_dtype=output_dtype, post_ops=post_ops, bias_dtype=bias_dtype, **arguments))


@each_family
@each_output
@pytest.mark.parametrize("post_ops", [["sum"], ["relu", "sum", "relu"]], ids=" ".join)
def test_residuals_that_are_not_ordinary_numbers(groups, output_dtype, post_ops):
    residual = {"residual_dtype": "float32", "residual_zero_point": 0}
    trial = layer_of(groups, output_dtype=output_dtype, post_ops=post_ops, **residual)
    trial = trial.fed(trial.inputs[0], with_edge_floats(seeded(groups), trial.inputs[1], share=0.5))
    check(trial)
    check(trial.changed(rounding="down"))
    check(trial.changed(clamp=(-30.5, 40.5), clamp_before_sum=(-7.0, 9.0)))


@each_family
def test_the_sign_of_a_zero_survives(groups):
    vanishing = {"input_scale": 1e-30, "weight_scale": 1e-30}
    trial = layer_of(groups, output_dtype="float32", post_ops=["relu", "sum", "relu"], **vanishing)
    trial = trial.fed(trial.inputs[0], signed_zeros(seeded(groups), trial.inputs[1].shape))
    assert np.signbit(trial.expected).any()
    check(trial)


@each_family
@each_output
@pytest.mark.parametrize("clamp", [(0.0, 6.0), (-20.5, 33.5), (-np.inf, -3.2), (1e9, np.inf), (7.0, 7.0)], ids=str)
def test_clamps(groups, output_dtype, clamp):
    scaled = {"output_dtype": output_dtype, "weight_scale": 0.01}
    check(layer_of(groups, clamp=clamp, post_ops=["relu"], **scaled))
    check(layer_of(groups, clamp=clamp, rounding="down", **scaled))
    check(layer_of(groups, clamp_before_sum=clamp, post_ops=["relu", "sum"], **scaled))
