"""What every layer's call accepts: any array of the right type and shape, and `out=`."""

import numpy as np
import pytest

from . import trials
from .guarded import Guarded
from .harness import assert_same_bits, check, refused
from .trials import LARGE, SMALL

each_layer = pytest.mark.parametrize("trial", SMALL.values(), ids=SMALL)
WITH_ADDEND = ["dense", "small_groups", "depthwise", "gemm", "float_conv"]


def unaligned(array):
    copy = np.frombuffer(bytearray(array.nbytes + 1), array.dtype, offset=1).reshape(array.shape)
    copy[...] = array
    return copy


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def column_major(array):
    return np.asfortranarray(array)


def every_other(array):
    return np.repeat(array, 2, axis=-1)[..., ::2]


def backwards(array):
    return array[::-1].copy()[::-1]


each_form = pytest.mark.parametrize("form", [unaligned, read_only, column_major, every_other, backwards])


@pytest.mark.parametrize("trial", LARGE.values(), ids=LARGE)
def test_work_that_is_split_between_threads(trial):
    check(trial)


@each_layer
@each_form
def test_inputs_of_any_memory_layout(isa, trial, form):
    assert_same_bits(trial.build()(*map(form, trial.inputs)), trial.expected)


@each_layer
@each_form
def test_weights_of_any_memory_layout(trial, form):
    arrays = {name: form(value) for name, value in trial.arguments.items() if isinstance(value, np.ndarray)}
    assert_same_bits(trial.changed(**arrays).build()(*trial.inputs), trial.expected)


def test_a_broadcast_input():
    trial = SMALL["pointwise"]
    trial = trial.fed(np.broadcast_to(trial.inputs[0][:1, :1], (3, 4, 10, 64)))
    assert_same_bits(trial.build()(*trial.inputs), trial.expected)


@each_layer
def test_each_call_returns_a_new_plain_array(trial):
    layer = trial.build()
    first, second = layer(*trial.inputs), layer(*trial.inputs)
    assert type(first) is np.ndarray
    assert first.flags.c_contiguous and first.flags.writeable
    second[...] = 0
    assert_same_bits(first, trial.expected)


@each_layer
def test_inputs_may_be_passed_by_name(trial):
    layer = trial.build()
    assert_same_bits(
        layer(**{spec.name: x for spec, x in zip(layer.inputs, trial.inputs, strict=True)}), trial.expected
    )


@each_layer
def test_a_layer_keeps_no_view_of_its_arguments(trial):
    arrays = {name: value.copy() for name, value in trial.arguments.items() if isinstance(value, np.ndarray)}
    layer = trial.changed(**arrays).build()
    for array in arrays.values():
        array[...] = 1
    assert_same_bits(layer(*trial.inputs), trial.expected)
    for name in arrays.keys() - {"weight"}:
        np.testing.assert_array_equal(layer.arguments[name], trial.arguments[name])


@pytest.mark.parametrize("name", [name for name in LARGE if name != "sequence_pool"])
def test_a_row_has_the_same_bits_alone_as_in_any_batch(isa, name):
    trial = LARGE[name]
    layer = trial.build()
    for rows in (slice(0, 0), slice(5, 6), slice(1, 3), slice(7, 20)):
        assert_same_bits(layer(*(x[rows] for x in trial.inputs)), trial.expected[rows])


def test_one_layer_serves_more_shapes_than_it_keeps_plans_for():
    trial = trials.conv((1, 300, 5), 9, (3,), pads=[2, 0])
    layer = trial.build()
    for length in [*range(1, 300), *range(1, 300, 7)]:
        assert_same_bits(layer(trial.inputs[0][:, :length]), trial.expected[:, :length])


@each_layer
@pytest.mark.parametrize("form", [np.copy, unaligned])
def test_out_is_filled_and_returned(isa, trial, form):
    out = form(np.ones_like(trial.expected, order="C"))
    assert trial.build()(*trial.inputs, out=out) is out
    assert_same_bits(out, trial.expected)


IN_PLACE = {
    **{name: LARGE[name] for name in WITH_ADDEND},
    "deep_gemm": trials.gemm(70, 1100, 20, beta=0.5),
    "deep_conv": trials.conv((1, 5, 5, 1100), 70, (3, 3), output_dtype="float32", post_ops=["sum"]),
    "deep_float_conv": trials.float_conv((30, 1100), 20, (), add_residual=True),
    "thin_depthwise": trials.conv((2, 9, 13, 24), 24, (3, 3), groups=24, pads=1, post_ops=["sum"]),
    "uneven_groups": trials.conv((2, 9, 13, 15), 21, (3, 3), groups=3, pads=1, post_ops=["sum"]),
    "float_depthwise": trials.float_conv((2, 9, 13, 19), 19, (3, 3), groups=19, pads=1, add_residual=True),
}


@pytest.mark.parametrize("trial", IN_PLACE.values(), ids=IN_PLACE)
def test_out_may_be_the_residual(isa, trial):
    x, residual = trial.inputs
    out = Guarded(residual.shape, residual.dtype, "end").array
    out[...] = residual
    trial.build()(x, out, out=out)
    assert_same_bits(out, trial.expected)


@each_layer
def test_out_must_fit_and_is_left_alone_if_not(trial):
    layer, right = trial.build(), np.zeros(trial.expected.shape, trial.expected.dtype)
    wrong_shapes = right[:-1], right.reshape(-1), right[None], np.concatenate([right, right])
    for out in (*wrong_shapes, right.astype(np.int16), every_other(right), read_only(right), right.tolist()):
        with refused("out"):
            layer(*trial.inputs, out=out)
        assert not np.any(out)


@each_layer
@pytest.mark.parametrize("shared", ["first", "last"])
def test_out_may_not_overlap_an_input_by_even_one_element(trial, shared):
    layer, y = trial.build(), trial.expected
    for index, x in enumerate(trial.inputs):
        memory = np.zeros(x.nbytes + 2 * y.nbytes, np.uint8)
        moved = memory[y.nbytes : y.nbytes + x.nbytes].view(x.dtype).reshape(x.shape)
        moved[...] = x
        inputs = [*trial.inputs[:index], moved, *trial.inputs[index + 1 :]]
        beside, inwards = (0, y.itemsize) if shared == "first" else (y.nbytes + x.nbytes, -y.itemsize)
        with refused("out", "overlap"):
            layer(*inputs, out=np.ndarray(y.shape, y.dtype, memory, beside + inwards))
        assert_same_bits(layer(*inputs, out=np.ndarray(y.shape, y.dtype, memory, beside)), y)


def test_out_may_not_be_the_main_input():
    trial = SMALL["depthwise"]
    x = trial.inputs[0].copy()
    with refused("out", "overlap"):
        trial.build()(x, x, out=x)


@pytest.mark.parametrize("name", ["stem", "byte_max_pool"])
def test_changing_the_arguments_that_a_layer_shows_changes_nothing(name):
    trial = SMALL[name]
    layer = trial.build()
    layer.arguments["strides"][:] = layer.arguments["dilations"][:] = 1, 3
    assert_same_bits(layer(*trial.inputs), trial.expected)
