"""The native maps and reductions against NumPy, to the bit where the formula fixes it."""

import numpy as np
import pytest

from tests.graph.onnx_files import assert_same_bits, ints, model_of, normal, run_everywhere

# Below, at and above a vector, a block of vectors and a chunk.
LENGTHS = [1, 3, 17, 64, 127, 128, 129, 4099]
SPECIAL = np.float32([2.25, np.nan, np.inf, -np.inf, -0.0, 0.15, 0.45, -0.75, 1e30, -1e30, 1e-40])


def model_for(body, feeds, opset=21, **weights):
    types = {"float32": "float", "float64": "double"}
    inputs = ", ".join(
        f"{types.get(x.dtype.name, x.dtype.name)}{list(x.shape) or ''} {name}" for name, x in feeds.items()
    )
    return model_of(f"({inputs}) => (y) {{ {body} }}", opset, **weights)


def run(body, feeds, opset=21, **weights):
    return run_everywhere(model_for(body, feeds, opset, **weights), feeds)["y"]


def assert_equal(result, expected):
    assert_same_bits({"y": result}, {"y": expected})


@np.errstate(all="ignore")
def quantize(x, scale, zero_point):
    limits = np.iinfo(zero_point.dtype)
    steps = np.where(np.isnan(x), 0, np.rint(x / np.float32(scale)).astype(float))
    return np.clip(steps + int(zero_point), limits.min, limits.max).astype(zero_point.dtype)


def test_quantize_divides():
    y = run("y = QuantizeLinear(x, s)", {"x": np.full(131, 2.25, np.float32)}, s=np.float32(0.3))
    assert y.tolist() == [7] * 131


@pytest.mark.parametrize(
    "zero_point", [np.uint8(0), np.uint8(131), np.int8(-128), np.int8(5), np.int16(-300)], ids=repr
)
@pytest.mark.parametrize("length", LENGTHS)
def test_quantize_saturates_and_gives_nan_the_zero_point_in_body_and_tail(length, zero_point):
    x = normal(length, scale=30)
    x[::2] = np.resize(SPECIAL, len(x[::2]))
    x[-1] = np.nan
    y = run("y = QuantizeLinear(x, s, z)", {"x": x}, s=np.float32(0.3), z=zero_point)
    assert_equal(y, quantize(x, 0.3, zero_point))
    assert y[-1] == zero_point


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("length", [5, 256, 70_001])
def test_a_byte_function_equals_its_formula(length, dtype):
    x = (np.arange(length) * 7).astype(dtype)
    body = "d = DequantizeLinear(x, s, z)  r = LeakyRelu<alpha=0.3>(d)  y = QuantizeLinear(r, t, z)"
    real = (x.astype(np.float32) - 9) * np.float32(0.1)
    expected = quantize(np.where(real < 0, real * np.float32(0.3), real), 0.07, dtype(9))
    assert_equal(run(body, {"x": x}, s=np.float32(0.1), t=np.float32(0.07), z=dtype(9)), expected)


BROADCASTS = [
    ((2, 9, 9, 24), (2, 1, 1, 24)),
    ((1, 40, 40, 72), (72,)),
    ((3, 50, 130), (3, 50, 1)),
    ((5, 1, 7), (1, 6, 1)),
    ((2, 5000), (5000,)),
    ((2, 5000), (2, 1)),
    ((300, 300), (300, 300)),
    ((4, 0, 3), (3,)),
    ((777,), (1,)),
]


@pytest.mark.parametrize("shapes", BROADCASTS, ids=str)
def test_float_arithmetic_broadcasts(shapes):
    a, b = normal(*shapes[0]), normal(*shapes[1], seed=1)
    y = run("p = Mul(a, b)  q = Sub(b, p)  r = Div(q, a)  y = Add(r, p)", {"a": a, "b": b})
    assert_equal(y, (b - a * b) / a + a * b)


@pytest.mark.parametrize("op", ["Add", "Mul"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("shapes", BROADCASTS, ids=str)
def test_quantized_arithmetic_broadcasts(shapes, dtype, op):
    a, b = (np.random.default_rng(i).integers(0, 256, shape).astype(dtype) for i, shape in enumerate(shapes))
    scales = {"sa": np.float32(0.05), "sb": np.float32(0.011), "sy": np.float32(0.04)}
    body = f"y = com.microsoft.QLinear{op}(a, sa, za, b, sb, zb, sy, zy)"
    y = run(body, {"a": a, "b": b}, **scales, za=dtype(77), zb=dtype(0), zy=dtype(100))
    left, right = (a.astype(np.float32) - 77) * scales["sa"], b.astype(np.float32) * scales["sb"]
    assert_equal(y, quantize(left + right if op == "Add" else left * right, scales["sy"], dtype(100)))


@pytest.mark.parametrize(
    ("op", "function"), [("Exp", np.exp), ("Tanh", np.tanh), ("Sigmoid", lambda x: 1 / (1 + np.exp(-x)))]
)
def test_exponentials_are_accurate_over_the_whole_range(op, function):
    x = np.concatenate([np.linspace(-110, 95, 20_001), normal(2000, scale=0.3), SPECIAL]).astype(np.float32)
    with np.errstate(over="ignore"):
        expected = function(x.astype(float)).astype(np.float32)
    np.testing.assert_allclose(run(f"y = {op}(x)", {"x": x}), expected, rtol=1e-6, atol=1e-38)


@pytest.mark.parametrize("width", LENGTHS)
def test_softmax_of_large_values(width):
    x = normal(3, width, scale=20) + 1000
    powers = np.exp((x - x.max(1, keepdims=True)).astype(float))
    np.testing.assert_allclose(run("y = Softmax(x)", {"x": x}), powers / powers.sum(1, keepdims=True), 2e-6, 1e-38)


def test_casts_to_float16_round_to_nearest_even():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    finite = np.sort(halves[np.isfinite(halves)])
    x = np.concatenate([halves, (finite[1:] + finite[:-1]) / 2, np.float32([65519.99, 65520]), SPECIAL])
    with np.errstate(over="ignore"):
        assert_equal(run("y = Cast<to=10>(x)", {"x": x}), x.astype(np.float16).astype(np.float32))


@pytest.mark.parametrize("length", [*LENGTHS, 200_000])
def test_dynamic_quantization_finds_the_range_anywhere(length):
    for at in {0, length // 2, length - 1}:
        x = normal(length)
        x[at] = -50
        scale = (np.maximum(x.max(), 0) - x.min()) / np.float32(255)
        zero_point = quantize(-x.min(), scale, np.uint8(0))
        assert_equal(run("y, s, z = DynamicQuantizeLinear(x)", {"x": x}), quantize(x, scale, zero_point))


def test_dynamic_quantization_of_zeros_gives_zeros():
    body = "q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)"
    assert not run(body, {"x": np.zeros(5, np.float32)}).any()


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 16, 37])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.int64])
def test_transposes_move_every_element(dtype, channels):
    x = np.random.default_rng(0).integers(0, 256, (2, channels, 19, 23)).astype(dtype)
    for order in ([0, 2, 3, 1], [3, 1, 0, 2]):
        assert_equal(run(f"y = Transpose<perm={order}>(x)", {"x": x}), x.transpose(order))
    last = np.ascontiguousarray(x.transpose(0, 2, 3, 1))
    assert_equal(run("y = Transpose<perm=[0,3,1,2]>(x)", {"x": last}), x)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads_wider_than_their_input(mode):
    x = normal(1, 3, 4)
    assert_equal(
        run(f'y = Pad<mode="{mode}">(x, p)', {"x": x}, p=ints(2, 7, 0, 1, 1, 9)),
        np.pad(x, [(2, 1), (7, 1), (0, 9)], mode),
    )


def test_two_live_matrices_multiply():
    a, b = normal(2, 1, 11, 37), normal(3, 37, 19)
    np.testing.assert_allclose(run("y = MatMul(a, b)", {"a": a, "b": b}), a.astype(float) @ b, atol=1e-5)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_integers_wrap_and_divide_toward_zero(dtype):
    limits = np.iinfo(dtype)
    values = [limits.min, limits.max, 0, 1, 7, limits.max // 3, *([-1, -7] if limits.min else [])]
    feeds = {"a": np.array(values, dtype)[:, None], "b": np.array(values, dtype)}
    formulas = {
        "Add": lambda a, b: a + b,
        "Sub": lambda a, b: a - b,
        "Mul": lambda a, b: a * b,
        "Div": lambda a, b: b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    }
    for op, formula in formulas.items():
        expected = [[(formula(a, b) - limits.min) % 2**limits.bits + limits.min for b in values] for a in values]
        assert_equal(run(f"y = {op}(a, b)", feeds), np.array(expected, dtype))
