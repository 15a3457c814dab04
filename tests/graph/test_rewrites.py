"""Each fusion happens, and changes nothing that the graph asks for."""

import numpy as np
import pytest

from bytemill.graph.primitives.movement import Transpose
from tests.graph.onnx_files import actions, assert_agrees, ints, load, model_of, normal

X = {"x": normal(2, 4, 7, 6)}
WEIGHTS = {"w": normal(4, 4, 3, 3, scale=0.3), "b": normal(4), "gain": np.abs(normal(4, seed=1)) + 0.5}
INT8 = {
    "wq": np.random.default_rng(0).integers(-128, 128, (4, 4, 1, 1), np.int8),
    "ws": np.float32(1 / 128),
    "s": np.float32(1 / 32),
    "z": np.uint8(128),
}
INT8_CONV = "q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  w = DequantizeLinear(wq, ws)  c = Conv(d, w)"


def image_model(body, outputs="float y", **weights):
    return model_of(f"(float[N,4,H,W] x) => ({outputs.replace('float ', 'float[] ')}) {{ {body} }}", **weights)


def kinds(model):
    return [action.split()[0] for action in actions(model)]


def test_padding_normalization_residual_and_clip_join_the_convolution():
    body = """p = Pad(x, margins)  c = Conv(p, w, b)  n = BatchNormalization(c, gain, b, b, gain)
              k = Conv<pads=[1,1,1,1]>(n, w)  sum = Add(n, k)  y = Clip(sum, low, high)"""
    bounds = {"low": np.float32(-0.5), "high": np.float32(2)}
    model = assert_agrees(image_model(body, **WEIGHTS, **bounds, margins=ints(0, 0, 2, 0, 0, 0, 1, 1)), X)
    assert actions(model)[1:-1] == ["float_conv 3x3 from 4", "float_conv 3x3 from 4 + residual + clamp"]


def test_a_relu_before_a_float_sum_stays_before_it():
    assert_agrees(image_model("c = Conv<pads=[1,1,1,1]>(x, w)  r = Relu(c)  y = Add(r, x)", **WEIGHTS), X)


def test_a_tensor_with_another_user_is_not_fused_away():
    model = image_model("c = Conv(x, w, b)  y = Relu(c)", "float y, float c", **WEIGHTS)
    assert kinds(assert_agrees(model, X)).count("float_conv") == 1


def test_padding_with_another_value_stays_a_step():
    body = "p = Pad(x, margins, one)  y = Conv(p, w)"
    assert "pad" in kinds(
        assert_agrees(image_model(body, **WEIGHTS, margins=ints(0, 0, 1, 1, 0, 0, 1, 1), one=np.float32(1)), X)
    )


@pytest.mark.parametrize(("low", "high"), [(0, 6), (-1, 1), (0.26, 0.9), (-100, 100), (2, 1)])
@pytest.mark.parametrize("between", ["", "cq = QuantizeLinear(c, s, z)  c2 = DequantizeLinear(cq, s, z)"])
def test_an_int8_layer_keeps_a_clamp_narrower_than_its_range(low, high, between):
    body = f"""{INT8_CONV} {between}  r = Clip({"c2" if between else "c"}, low, high)
               rq = QuantizeLinear(r, s, z)  y = DequantizeLinear(rq, s, z)"""
    model = assert_agrees(image_model(body, **INT8, low=np.float32(low), high=np.float32(high)), X, tolerance=0)
    assert kinds(model) == ["map", "transpose", "conv", "transpose", "map"]


def test_an_int8_residual_keeps_the_saturation_before_the_sum():
    body = f"""{INT8_CONV}  cq = QuantizeLinear(c, fine, zero)  cd = DequantizeLinear(cq, fine, zero)
               sum = Add(cd, d)  sq = QuantizeLinear(sum, s, z)  y = DequantizeLinear(sq, s, z)"""
    # The layer's range is 0 to 0.06, so it mostly saturates; at this scale its rounding loses nothing.
    model = assert_agrees(image_model(body, **INT8, fine=np.float32(1 / 4096), zero=np.uint8(0)), X, tolerance=0)
    assert actions(model)[2] == "conv 1x1 from 4 + residual"


def test_a_negative_factor_after_an_int8_layer_is_applied():
    assert_agrees(image_model(f"{INT8_CONV}  y = Mul(c, k)", **INT8, k=normal(4, 1, 1, seed=3) - 0.5), X)


def test_transposes_cancel_in_a_channels_last_export():
    text = """(float[N,7,6,4] x) => (float[] y) {
        t = Transpose<perm=[0,3,1,2]>(x)  c = Conv(t, w)  s = Sigmoid(c)  j = Concat<axis=1>(s, c)
        y = Transpose<perm=[0,2,3,1]>(j)
    }"""
    assert kinds(assert_agrees(model_of(text, **WEIGHTS), {"x": normal(2, 7, 6, 4)})) == ["float_conv", "map", "concat"]


def test_residual_sums_do_not_all_follow_one_transposed_addend():
    def transposes(layers):
        body = " ".join(f"p{n} = MatMul(s{n}, w)  s{n + 1} = Add(s{n}, p{n})" for n in range(layers))
        text = f"""(float[1,5,8] x, float[1,8,5] y) => (float[] s{layers}) {{
            t = Transpose<perm=[0,2,1]>(y) s0 = Add(x, t) {body} }}"""
        feeds = {"x": normal(1, 5, 8), "y": normal(1, 8, 5, seed=1)}
        model = assert_agrees(model_of(text, w=normal(8, 8, scale=0.3)), feeds)
        return sum(isinstance(node.op, Transpose) for node in model.graph.nodes())

    assert transposes(4) == transposes(1) <= 2


def test_exported_shape_arithmetic_leaves_no_step():
    body = """s = Shape(x)  n = Gather(s, zero)  h = Gather(s, two)  w = Gather(s, three)  area = Mul(h, w)
              n1 = Unsqueeze(n, first)  area1 = Unsqueeze(area, first)  target = Concat<axis=0>(n1, rest, area1)
              r = Reshape(x, target)  y = Relu(r)"""
    numbers = {"zero": np.int64(0), "two": np.int64(2), "three": np.int64(3), "first": ints(0), "rest": ints(-1)}
    model = assert_agrees(image_model(body, **numbers), X, {"x": normal(1, 4, 3, 9)})
    assert (kinds(model), model.outputs[0].shape, model.batching) == (["map"], (-1, 4, -1), "rows")


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (3, 2), (1, 3)])
def test_auto_pad_with_an_even_dilated_kernel_and_free_sizes(auto_pad, stride, dilation):
    attributes = f"strides=[{stride},{stride}], dilations=[{dilation},{dilation}]"
    w = normal(5, 4, 2, 4)
    model = load(image_model(f'y = Conv<auto_pad="{auto_pad}", {attributes}>(x, w)', w=w))
    for sizes in [(10, 10), (11, 12), (12, 17)]:
        totals = [
            0 if auto_pad == "VALID" else max((-(-size // stride) - 1) * stride + (k - 1) * dilation + 1 - size, 0)
            for size, k in zip(sizes, w.shape[2:], strict=True)
        ]
        befores = [(total + (auto_pad == "SAME_LOWER")) // 2 for total in totals]
        pads = befores + [total - before for total, before in zip(totals, befores, strict=True)]
        feeds = {"x": normal(1, 4, *sizes)}
        explicit = assert_agrees(image_model(f"y = Conv<pads={pads}, {attributes}>(x, w)", w=w), feeds)
        np.testing.assert_array_equal(model.run(feeds)["y"], explicit.run(feeds)["y"])


@pytest.mark.parametrize(
    ("body", "batching"),
    [
        ("y = Softmax<axis=1>(x)", "rows"),
        ("y = Softmax<axis=0>(x)", None),
        ("m = ReduceMean(x, first)  y = Sub(x, m)", None),
        ("y = Slice(x, last, far, first, last)", None),
        ("y = Concat<axis=0>(x, x)", None),
        ("t = Transpose(x)  y = MatMul(x, t)", None),
        ("s = Shape<end=1>(x)  n = Cast<to=1>(s)  y = Div(x, n)", None),
        ("q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)", None),
    ],
)
def test_rows_merge_only_where_they_are_independent(body, batching):
    model = model_of(f"(float[N,4] x) => (float[] y) {{ {body} }}", first=ints(0), last=ints(-1), far=ints(-(2**40)))
    assert assert_agrees(model, {"x": normal(4, 4)}).batching == batching


def test_max_and_min_with_constants_are_a_clamp():
    text = "(float[1,4,5,5] x) => (float[] y) { c = Conv(x, w)  a = Max(low, c)  y = Min(a, high) }"
    model = model_of(text, w=normal(6, 4, 3, 3), low=np.float32(-1), high=np.float32(2))
    assert "float_conv 3x3 from 4 + clamp" in actions(assert_agrees(model, {"x": normal(1, 4, 5, 5)}))
