"""Sizes that are computed from the request's shape give what they would as constants."""

import itertools

import numpy as np
import pytest

import bytemill
from bytemill.runtime import PackedCache
from tests.graph.onnx_files import (
    actions,
    assert_agrees,
    assert_same_bits,
    ints,
    load,
    model_of,
    normal,
    run_onnxruntime,
)

CODES = {np.float32: 1, np.float16: 10, np.float64: 11}


def row(width):
    return {"x": np.arange(width, dtype=np.float32)[None]}


def row_model(body, outputs="float[] y", **weights):
    """`w` is the input's width."""
    return model_of(f"(float[1,W] x) => ({outputs}) {{ w = Shape<start=1>(x)  {body} }}", **weights)


@pytest.mark.parametrize("dtype", CODES)
def test_a_share_of_the_width_is_rounded_in_its_own_type(dtype):
    body = f"f = Cast<to={CODES[dtype]}>(w)  m = Mul(f, share)  n = Cast<to=7>(m)  y = Slice(x, zero, n, one)"
    model = load(row_model(body, share=dtype(0.7), zero=ints(0), one=ints(1)))
    assert [model.run(row(width))["y"].shape[1] for width in (10, 320)] == [7, 224]
    for width in (90, 170, 350, 2051):
        assert model.run(row(width))["y"].shape[1] == int(dtype(width) * dtype(0.7))


@pytest.mark.parametrize("dtype", CODES)
def test_every_step_of_a_float_formula_rounds(dtype):
    body = f"""f = Cast<to={CODES[dtype]}>(w)  a = Div(f, k)  b = Add(a, j)  c = Sqrt(b)  d = Mul(c, f)  e = Sub(d, a)
               g = Floor(e)  h = Sub(e, g)  narrow = Cast<to=1>(h)  m = Mul(narrow, third)  y = Cast<to=11>(m)"""
    k, j, third = dtype(1.1), dtype(0.3), np.float32(1 / 3)
    model = load(row_model(body, "double[] y", k=k, j=j, third=third))
    assert actions(model) == []
    for width in (1, 7, 10, 33, 320, 999):
        a = dtype(width) / k
        e = np.sqrt(a + j) * dtype(width) - a
        assert model.run(row(width))["y"].tolist() == [float(np.float32(e - np.floor(e)) * third)]


def test_a_size_too_large_for_its_type_rounds_or_wraps():
    body = """big = Mul(w, k)  f = Cast<to=1>(big)  y = Cast<to=7>(f)
              b = Cast<to=3>(w)  sum = Add(b, b)  z = Cast<to=7>(sum)"""
    outputs = load(row_model(body, "int64[] y, int64[] z", k=ints(2**24 + 1))).run(row(201))
    assert outputs["y"].tolist() == [int(np.float32(201 * (2**24 + 1)))]
    assert outputs["z"].tolist() == [-110]


def test_a_float_size_divided_by_zero_is_infinite():
    body = "f = Cast<to=1>(w)  less = Sub(f, one)  ratio = Div(f, less)  y = Floor(ratio)"
    assert_agrees(row_model(body, one=np.float32(1)), row(2))
    assert load(row_model(body, one=np.float32(1))).run(row(1))["y"].tolist() == [np.inf]


def test_a_pad_to_a_fixed_width_crops_what_is_wider():
    body = "rest = Sub(four, w)  pads = Concat<axis=0>(zeros, rest)  y = Pad(x, pads)"
    model = load(row_model(body, four=ints(4), zeros=ints(0, 0, 0)))
    assert model.outputs[0].shape == (1, 4)
    assert [model.run(row(width))["y"].tolist() for width in (5, 4, 2)] == [[[0, 1, 2, 3]]] * 2 + [[[0, 1, 0, 0]]]


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_computed_pads_of_either_sign(mode):
    text = f"""(float[2,4] x, float[A] a, float[B] b) => (float[] y) {{
        first = Shape(a)  second = Shape(b)  before = Sub(first, six)  after = Sub(second, six)
        pads = Concat<axis=0>(zero, before, zero, after)  y = Pad<mode="{mode}">(x, pads)
    }}"""
    model, x = load(model_of(text, six=ints(6), zero=ints(0))), normal(2, 4)
    for before, after in itertools.product((-6, -4, -1, 0, 2, 7), repeat=2):
        feeds = {"x": x, "a": normal(before + 6), "b": normal(after + 6)}
        total, kept = 4 + before + after, x[:, max(-before, 0) : max(4 + min(after, 0), 0)]
        if total < 0 or (mode != "constant" and total and not kept.size):
            with pytest.raises(bytemill.InvalidArgument, match=r"negative size|empty axis"):
                model.run(feeds)
        elif mode == "constant" or not total:
            np.testing.assert_array_equal(
                model.run(feeds)["y"], np.pad(x, ((0, 0), (7, 7)))[:, 7 - before : 11 + after]
            )
        else:
            expected = np.pad(kept, ((0, 0), (max(before, 0), max(after, 0))), mode)
            np.testing.assert_array_equal(model.run(feeds)["y"], expected)


@pytest.mark.parametrize(
    ("amounts", "is_fused"),
    [
        ("before = Sub(six, w)  after = Identity(zero)", False),
        ("gap = Sub(six, w)  total = Max(gap, zero)  before = Div(total, two)  after = Sub(total, before)", True),
    ],
)
def test_a_layer_takes_over_a_computed_pad_only_if_it_cannot_crop(amounts, is_fused):
    text = f"""(float[1,3,W] x) => (float[] y) {{
        w = Shape<start=2>(x)  {amounts}
        pads = Concat<axis=0>(zero, zero, before, zero, zero, after)  p = Pad(x, pads)  y = Conv(p, k)
    }}"""
    model = model_of(text, six=ints(6), two=ints(2), zero=ints(0), k=normal(4, 3, 3))
    loaded = assert_agrees(model, *({"x": normal(1, 3, width)} for width in (3, 6, 9)))
    assert ("pad" not in actions(loaded)) == is_fused


@pytest.mark.parametrize("size", ["4", "W"])
@pytest.mark.parametrize(("start", "stop", "step"), list(itertools.product((-9, -5, -4, 9), (-9, -4), (-1, -2))))
def test_a_reversed_slice_starts_within_its_axis(size, start, stop, step):
    text = f"(float[{size}] x) => (float[] y) {{ y = Slice(x, start, stop, zero, step) }}"
    model = model_of(text, start=ints(start), stop=ints(stop), zero=ints(0), step=ints(step))
    assert_agrees(model, {"x": np.float32([1, 2, 3, 4])}, tolerance=0)


def test_a_reversed_slice_from_a_computed_start():
    body = "start = Mul(w, less)  y = Slice(x, start, far, one, back)"
    model = load(row_model(body, less=ints(-2), far=ints(-99), one=ints(1), back=ints(-1)))
    assert model.run({"x": np.float32([[5, 6, 7]])})["y"].tolist() == [[5]]


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool<count_include_pad=0>", "AveragePool<count_include_pad=1>"])
@pytest.mark.parametrize("size", ["2", "W"])
def test_a_ceil_mode_window_may_be_larger_than_its_input(op, size):
    name, _, attribute = op.rstrip(">").partition("<")
    attributes = ", ".join(filter(None, ["kernel_shape=[3], strides=[2], ceil_mode=1", attribute]))
    model = load(model_of(f"(float[1,1,{size}] x) => (float[] y) {{ y = {name}<{attributes}>(x) }}"))
    assert model.run({"x": np.float32([[[1, 2]]])})["y"].tolist() == [[[2 if name == "MaxPool" else 1.5]]]


@pytest.mark.parametrize("side", [1, 7, 9])
def test_efficientnet_pools_with_a_window_as_wide_as_its_channels(side):
    text = """(float[N,3,H,W] x) => (float[] y) {
        y = AveragePool<kernel_shape=[1280,1280], strides=[1280,1280], ceil_mode=1, count_include_pad=1>(x)
    }"""
    x = normal(2, 3, side, side)
    np.testing.assert_allclose(load(model_of(text)).run({"x": x})["y"], x.mean((2, 3), keepdims=True), atol=1e-6)


def test_in_a_transformer_axes_of_one_name_are_one_size():
    text = """(float[N,S,4] a, float[N,S,4] b, float[S,N] c) => (float[] y) {
        m = MatMul(a, w)  sum = Add(m, b)  t = Transpose(c)  column = Unsqueeze(t, last)  p = Mul(sum, column)
        y = LayerNormalization(p, gain)
    }"""
    feeds = {"a": normal(2, 3, 4), "b": normal(2, 3, 4, seed=1), "c": normal(3, 2)}
    model = assert_agrees(model_of(text, w=normal(4, 4), last=ints(2), gain=normal(4)), feeds)
    assert actions(model)[0] == "matmul from 4 + residual"
    with pytest.raises(bytemill.InvalidArgument, match="'b' has 5 on axis 1; it must match the 3 on axis 1 of 'a'"):
        model.run(feeds | {"b": normal(2, 5, 4)})


@pytest.mark.parametrize("lengths", [(3, 3), (3, 1), (1, 3)])
def test_elsewhere_a_size_of_1_is_broadcast_as_in_the_first_release(lengths):
    text = """(float[N,S,4] a, float[N,S,4] b) => (float[] y, float[] z) {
        m = MatMul(a, w)  sum = Add(m, b)  y = Softmax(sum)  z = Relu(b)
    }"""
    feeds = {"a": normal(2, lengths[0], 4), "b": normal(2, lengths[1], 4, seed=1)}
    assert_agrees(model_of(text, w=normal(4, 4)), feeds)


def test_a_name_can_make_a_size_known():
    text = """(float[1,S] a, float[1,S] b) => (float[] y) {
        p = Shape(a)  q = Shape(b)  k = Div(p, q)  y = Slice(a, z, k, axes, k)
    }"""
    model = load(model_of(text, z=ints(0, 0), axes=ints(0, 1)))  # a step must be a constant
    assert model.run({"a": np.float32([[5, 6]]), "b": np.float32([[7, 8]])})["y"].tolist() == [[5]]


@pytest.mark.parametrize(
    ("name", "body", "shapes"),
    [
        ("size", "y = Add(a, b)", [(1, 3, 5), (1, 3, 5)]),  # a height and a width
        ("length", "y = Concat<axis=1>(a, b)", [(1, 3, 2), (1, 5, 2)]),
        ("?", "y = Add(a, b)", [(1, 3, 5), (1, 1, 5)]),
        ("None", "y = Add(a, b)", [(1, 3, 1), (1, 1, 5)]),
    ],
)
def test_files_that_give_different_sizes_one_name_run(name, body, shapes):
    model = model_of(f"(float[N,A,B] a, float[N,A,B] b) => (float[] y) {{ {body} }}")
    for entry in model.graph.input:
        for dim in entry.type.tensor_type.shape.dim[1:]:
            dim.dim_param = name
    assert_agrees(model, {"a": normal(*shapes[0]), "b": normal(*shapes[1], seed=1)})


def test_each_of_many_layers_may_work_out_its_same_padding(tmp_path):
    """Each size is read four times for the next, so written out in full the last would have 4^60 parts."""
    layers = (
        f"""s{i} = Shape<start=2>(t{i})  f{i} = Cast<to=1>(s{i})  d{i} = Div(f{i}, real{stride})  c{i} = Ceil(d{i})
        n{i} = Cast<to=7>(c{i})  m{i} = Mul(n{i}, whole{stride})  e{i} = Add(m{i}, rest{stride})  g{i} = Sub(e{i}, s{i})
        total{i} = Max(g{i}, zero)  a{i} = Div(total{i}, whole2)  b{i} = Sub(total{i}, a{i})
        pads{i} = Concat<axis=0>(none, a{i}, none, b{i})  p{i} = Pad(t{i}, pads{i})
        t{i + 1} = Conv<strides=[{stride},{stride}]>(p{i}, w)"""
        for i, stride in enumerate(([2] + [1] * 11) * 5)
    )
    weights = {"w": normal(2, 2, 3, 3, scale=0.3), "zero": ints(0), "none": ints(0, 0)}
    for n in (1, 2):
        weights |= {f"real{n}": np.float32(n), f"whole{n}": ints(n), f"rest{n}": ints(3 - n)}
    model = model_of(f"(float[N,2,H,W] t0) => (float[] t60) {{ {' '.join(layers)} }}", **weights)
    loaded = assert_agrees(model, feeds := {"t0": normal(1, 2, 99, 130)}, {"t0": normal(1, 2, 64, 77)})
    assert loaded.batching == "rows" and not any("pad" in step.split()[0] for step in actions(loaded))

    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    bytemill.load(path, cache := PackedCache(tmp_path / "cache"))
    cached = bytemill.load(path, cache)
    assert cached.from_cache and cached.graph.outputs["t60"].shape == loaded.graph.outputs["t60"].shape
    assert_same_bits(cached.run(feeds), loaded.run(feeds))


@pytest.mark.parametrize(
    ("output", "body", "shapes"),
    [
        ("float[] y", "y = Relu(x)", {"x": (2, 3)}),
        ("float[A,B,C] y", "y = Relu(x)", {"x": (2, 3, 4)}),
        ("float y", "y = Relu(x)", {"x": ()}),
        ("float[] y", "y = Conv(x, w)", {"x": (2, 3, 5, 6)}),
        ("float[N,F] y", "y = Conv(x, w)", {"x": (2, 3, 5, 6)}),
        ("float[] y", "y = Conv(x, w, b)", {"x": (2, 3, 5, 6), "b": (4,)}),
    ],
)
def test_an_input_without_a_shape_gets_the_rank_that_fits(output, body, shapes):
    inputs = ", ".join(f"float[] {name}" for name in shapes)
    model = load(model_of(f"({inputs}) => ({output}) {{ {body} }}", w=normal(4, 3, 2, 2)))
    assert [spec.shape for spec in model.inputs] == [(-1,) * len(shape) for shape in shapes.values()]
    feeds = {name: np.asarray(normal(*shape)) for name, shape in shapes.items()}
    expected = run_onnxruntime(model_of(f"({inputs}) => (float[] y) {{ {body} }}", w=normal(4, 3, 2, 2)), feeds)
    np.testing.assert_allclose(model.run(feeds)["y"], expected["y"], atol=1e-5, strict=True)
