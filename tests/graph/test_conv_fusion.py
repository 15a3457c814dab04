"""What a network's convolutions take over from their neighbours, and the layers that are reordered to multiply less."""

import math

import numpy as np
import pytest

from tests.graph.onnx_files import actions, assert_agrees, ints, load, model_of, normal, run_everywhere, run_onnxruntime

ACTIVATIONS = {
    "gelu": ("y = Gelu(c)", lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5))),
    "gelu_tanh": (
        'y = Gelu<approximate="tanh">(c)',
        lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
    ),
    "silu": ("s = Sigmoid(c) y = Mul(s, c)", lambda x: x * (1 + np.tanh(x / 2)) / 2),
    "hard_swish": ("y = HardSwish(c)", lambda x: x * np.clip(x + 3, 0, 6) / 6),
}
NUMBERS = {name: np.float32(value) for name, value in {"zero": 0, "three": 3, "six": 6, "half": 0.5}.items()}


def image_model(channels, nodes, outputs="float[] y", **weights):
    return model_of(f"(float[N,{channels},H,W] x) => ({outputs}) {{ {nodes} }}", **weights)


def images(channels):
    return [{"x": normal(n, channels, h, w)} for n, h, w in [(2, 9, 23), (1, 4, 4), (1, 40, 17)]]


def check(model, channels):
    """Returns the steps other than the transposes at the model's ends."""
    assert_agrees(model, *images(channels))
    run_everywhere(model, images(channels)[0])
    assert load(model).batching == "rows"
    return [action for action in actions(load(model)) if action != "transpose"]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_is_accurate_over_the_whole_range(name):
    nodes, exact = ACTIVATIONS[name]
    sizes = np.concatenate([np.linspace(0, 20, 4001), np.geomspace(1e-30, 1e38, 999)])
    x = np.concatenate([sizes, -sizes]).astype(np.float32).reshape(-1, 5)
    model = model_of(f"(float[N,5] x) => (float[] y) {{ c = MatMul(x, w) {nodes} }}", w=np.eye(5, dtype=np.float32))
    assert actions(load(model)) == [f"matmul from 5 + {name}"]
    y = run_everywhere(model, {"x": x})["y"]
    np.testing.assert_allclose(y, exact(x.astype(np.float64)), rtol=5e-7, atol=4e-7)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_has_the_same_bits_fused_or_not(name):
    nodes, _ = ACTIVATIONS[name]
    x = np.float32([-np.inf, np.nan, np.inf, *normal(999, scale=4)])[:, None]
    w = np.ones((1, 5), np.float32)
    fused = model_of(f"(float[N,1] x) => (float[] y) {{ c = MatMul(x, w) {nodes} }}", w=w)
    apart = model_of(f"(float[N,1] x) => (float[] y, float[] c) {{ c = MatMul(x, w) {nodes} }}", w=w)
    assert (len(actions(load(fused))), len(actions(load(apart)))) == (1, 2)
    y = run_everywhere(fused, {"x": x})["y"]
    np.testing.assert_array_equal(y, run_everywhere(apart, {"x": x})["y"])
    np.testing.assert_array_equal(y[:3, 0], [np.nan, np.nan, np.inf])


@pytest.mark.parametrize(
    ("attributes", "w"),
    [
        ("pads=[1,1,1,1]", normal(70, 20, 3, 3)),
        ("pads=[1,1,1,1], strides=[2,2]", normal(70, 20, 3, 3)),
        ("pads=[2,2,2,2], group=20", normal(20, 1, 5, 5)),
        ("pads=[1,1,1,1], group=5", normal(20, 4, 3, 3)),
    ],
)
def test_every_float_algorithm_takes_an_activation(attributes, w):
    (step,) = check(image_model(20, f"c = Conv<{attributes}>(x, w) {ACTIVATIONS['silu'][0]}", w=w), 20)
    assert step.endswith("+ silu")


@pytest.mark.parametrize(
    ("nodes", "fused"),
    [
        ("a = Add(c, three) g = Clip(a, zero, six) m = Mul(c, g) y = Div(m, six)", True),
        ("a = Add(three, c) k = Clip(a, zero, six) g = Div(k, six) y = Mul(g, c)", True),
        ("g = HardSigmoid<alpha=0.16666667>(c) y = Mul(c, g)", True),
        ("g = HardSigmoid(c) y = Mul(c, g)", False),
        ("a = Add(c, three) g = Clip(a, zero, six) y = Mul(c, g)", False),
        ("g = Sigmoid(c) m = Mul(c, g) y = Mul(m, half)", False),
        ("g = Sigmoid(c) m = Mul(c, g) y = Add(m, g)", False),
        ("g = Sigmoid(c) m = Mul(c, g) y = Add(m, c)", False),
    ],
)
def test_only_a_true_hard_swish_is_fused_however_it_is_spelled(nodes, fused):
    steps = check(image_model(8, f"c = Conv(x, w) {nodes}", w=normal(8, 8, 1, 1), **NUMBERS), 8)
    assert (len(steps) == 1) == fused


@pytest.mark.parametrize(
    ("attributes", "kernel"),
    [
        ("group=1", 1),
        ("pads=[1,1,1,1]", 3),
        ("pads=[2,0,1,3], strides=[2,5]", 3),
        ("pads=[9,9,9,9], dilations=[9,9]", 2),
    ],
)
def test_a_layer_reads_through_concats_and_splits(attributes, kernel):
    nodes = f"""
        a = Conv(x, wa) b = Conv(x, wb) p, q, r = Split<axis=1>(a, sizes)
        inner = Concat<axis=1>(b, q, r) all = Concat<axis=1>(p, inner, b) y = Conv<{attributes}>(all, w)"""
    weights = {"wa": normal(37, 3, 1, 1), "wb": normal(3, 3, 1, 1), "w": normal(21, 43, kernel, kernel)}
    *_, last = steps = check(image_model(3, nodes, sizes=ints(5, 19, 13), **weights), 3)
    assert len(steps) == 3 and last.endswith("+ concat")


def test_a_dense_block_stores_no_concat_but_its_last():
    nodes, weights = ["c0 = Conv(x, w)"], {"w": normal(19, 3, 1, 1)}
    for index in range(3):
        width = 19 + 7 * index
        weights |= {
            f"s{index}": normal(width),
            f"v{index}": 1 + normal(width) ** 2,
            f"w{index}": normal(7, width, 2, 2),
        }
        nodes.append(f"""
            n{index} = BatchNormalization(c{index}, s{index}, v{index}, s{index}, v{index}) r{index} = Relu(n{index})
            g{index} = Conv<pads=[1,0,0,1]>(r{index}, w{index}) c{index + 1} = Concat<axis=1>(c{index}, g{index})""")
    _, *layers, last = check(image_model(3, " ".join(nodes), "float[] c3", **weights), 3)
    assert [step.endswith("+ input norm") for step in layers] == [True] * 3 and last == "concat"


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("attributes", ["group=1", "pads=[1,1,1,1], strides=[2,2]", "pads=[1,1,1,1]"])
def test_an_int8_layer_reads_a_joined_input_exactly(dtype, attributes):
    rng, kernel = np.random.default_rng(0), 1 if attributes == "group=1" else 3
    limits = np.iinfo(dtype)
    name = np.dtype(dtype).name
    text = f"""({name}[N,H,W,70] a, {name}[N,H,W,6] b) => (int32[] y) {{
        all = Concat<axis=3>(b, a) x = Transpose<perm=[0,3,1,2]>(all) y = ConvInteger<{attributes}>(x, w, zero) }}"""
    w = rng.integers(-128, 128, (24, 76, kernel, kernel), np.int8)
    model = model_of(text, w=w, zero=dtype(7))
    feeds = {
        key: rng.integers(limits.min, limits.max + 1, (2, 11, 13, width), dtype) for key, width in [("a", 70), ("b", 6)]
    }
    in_float = text.replace(name, "float").replace("int32", "float").replace("Integer", "").replace(", zero", "")
    reference = model_of(in_float, w=w.astype(np.float32))  # its sums stay below 2^24, so they are exact
    expected = run_onnxruntime(reference, {key: x.astype(np.float32) - 7 for key, x in feeds.items()})["y"]
    np.testing.assert_array_equal(run_everywhere(model, feeds)["y"], expected)
    assert "concat" not in actions(load(model)) or attributes == "pads=[1,1,1,1]"


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("parts", ["big, x", "big", "x, big, x, other"])
def test_channels_are_mixed_before_they_are_enlarged(mode, parts):
    count = len(parts.split(","))
    nodes = f"""
        small = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) hw = Shape<start=2>(x) second = Neg(small)
        big = Resize<axes=[2,3], mode="{mode}">(small, , , hw) other = Resize<axes=[2,3], mode="{mode}">(second, , , hw)
        all = Concat<axis=1>({parts}) c = Conv(all, w, b) y = Relu(c)"""
    steps = check(image_model(32, nodes, w=normal(9, 32 * count, 1, 1), b=normal(9)), 32)
    resizes = [index for index, step in enumerate(steps) if step.startswith("resize")]
    assert resizes and all(steps[index - 1].startswith("float_conv 1x1 from 32") for index in resizes)


@pytest.mark.parametrize(
    ("pool", "first"),
    [
        ("AveragePool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1, count_include_pad=1>", "average_pool"),
        ("AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], count_include_pad=1>", "float_conv"),
        ("MaxPool<kernel_shape=[2,2], strides=[2,2]>", "float_conv"),
    ],
)
def test_an_average_without_padding_moves_before_a_1x1_layer(pool, first):
    steps = check(image_model(8, f"c = Conv(x, w, b) y = {pool}(c)", w=normal(5, 8, 1, 1), b=normal(5)), 8)
    assert steps[0].startswith(first)


@pytest.mark.parametrize(("between", "steps"), [(40, 1), (3, 2)])
def test_two_products_become_one_unless_they_are_a_low_rank_pair(between, steps):
    text = (
        "(float[N,T,20] x) => (float[] y) { a = MatMul(x, u) b = Add(a, p) c = MatMul(b, v) d = Add(c, q) y = Relu(d) }"
    )
    model = model_of(text, u=normal(20, between), p=normal(between), v=normal(between, 30), q=normal(30))
    assert_agrees(model, {"x": normal(2, 7, 20)})
    run_everywhere(model, {"x": normal(2, 7, 20)})
    assert len(actions(load(model))) == steps


def test_a_product_with_one_hot_rows_is_a_lookup():
    text = """(int64[N,1] x) => (float[] y) {
        e = Equal(x, positions) hot = Cast<to=1>(e) a = MatMul(hot, w) y = Add(a, b) }"""
    w, b = normal(6, 9), normal(9)
    model = model_of(text, positions=np.arange(6)[None], w=w, b=b)
    y = load(model).run({"x": ints(5, 0, 6, -1, -6, 2**40, -(2**63))[:, None]})["y"]
    np.testing.assert_array_equal(y, [w[5] + b, w[0] + b, *[b] * 5])
    assert "gather" in actions(load(model))
    shuffled = model_of(text, positions=np.arange(6)[None, ::-1], w=w, b=b)
    assert_agrees(shuffled, {"x": ints(5, 0)[:, None]})


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    "before",
    [
        "a = Relu(x) m = Mul(a, gain) n = Add(m, gain) r = Relu(n)",
        "a = Relu(x) p = Slice(a, start, stop, start) q = Slice(x, start, stop, start) r = Concat<axis=1>(p, q)",
    ],
)
def test_a_layer_that_takes_an_activation_keeps_the_input_that_it_has_taken(before, activation):
    weights = {"w": normal(8, 8, 1, 1), "gain": normal(8, 1, 1), "start": ints(1), "stop": ints(5)}
    steps = check(image_model(8, f"{before} c = Conv(r, w) {ACTIVATIONS[activation][0]}", **weights), 8)
    assert steps[-1].endswith(f"+ {activation}")


def test_a_size_that_only_a_later_part_of_a_concat_knows_is_kept():
    text = """(float[N,8,H,W] a, float[N,8,4,4] b) => (float[] y) {
        all = Concat<axis=1>(a, b) r = Relu(all) y = Conv<pads=[1,1,1,1]>(r, w) }"""
    model = model_of(text, w=normal(16, 16, 3, 3))
    loaded = assert_agrees(model, {"a": normal(2, 8, 4, 4), "b": normal(2, 8, 4, 4, seed=1)})
    assert loaded.outputs[0].shape == (-1, 16, 4, 4)
