"""RNN, GRU and LSTM against ONNX Runtime, with every attribute and input."""

import random

import numpy as np
import pytest
from onnx import helper

import bytemill
from tests.graph.onnx_files import actions, assert_agrees, ints, load, model_of, normal, run_onnxruntime
from tests.vision.checks import Live, assert_rows_are_alone, by_onnxruntime, check, node_model

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BOUNDED = {"Sigmoid": 0, "Tanh": 0, "Softsign": 0, "HardSigmoid": 2, "ScaledTanh": 2}  # and how many parameters
UNBOUNDED = {"Relu": 0, "Softplus": 0, "Elu": 1, "LeakyRelu": 1, "ThresholdedRelu": 1, "Affine": 2}


def layer(op_type, steps, rows, units, directions=1, width=5):
    columns = GATES[op_type] * units
    return [
        Live(normal(steps, rows, width), free=True),
        normal(directions, columns, width, scale=0.4),
        normal(directions, columns, units, scale=0.7 * units**-0.5, seed=1),
        normal(directions, 2 * columns, scale=0.3),
    ]


def random_layer(op_type, seed):
    draw = random.Random(seed)
    direction = draw.choice(["forward", "reverse", "bidirectional"])
    steps, rows, units = draw.choice([1, 2, 7]), draw.choice([1, 2, 5, 7, 27]), draw.choice([1, 3, 16, 21, 40, 64])
    directions = 1 + (direction == "bidirectional")
    inputs = layer(op_type, steps, rows, units, directions)
    inputs.append(Live(np.int32([draw.randint(0, steps) for _ in range(rows)])))
    inputs += [Live(normal(directions, rows, units, seed=i), free=seed % 2) for i in range(1 + (op_type == "LSTM"))]
    inputs += [normal(directions, 3 * units, scale=0.5)] * (op_type == "LSTM")
    inputs[3:] = [value if draw.random() < 0.6 else None for value in inputs[3:]]
    if draw.random() < 0.2:
        inputs[1:3] = map(Live, inputs[1:3])
    options = {"clip": 0.8, "linear_before_reset" if op_type == "GRU" else "input_forget": 1}
    attributes = {name: value for name, value in options.items() if draw.random() < 0.4}
    if op_type == "RNN":
        attributes.pop("input_forget", None)
    outputs = 3 if op_type == "LSTM" else 2
    return node_model(op_type, *inputs, outputs=outputs, hidden_size=units, direction=direction, **attributes)


@pytest.mark.parametrize("op_type", GATES)
def test_random_layers(op_type):
    for seed in range(24):
        check(*random_layer(op_type, seed), everywhere=seed % 3 == 0)


@pytest.mark.parametrize("name", BOUNDED | UNBOUNDED)
def test_each_activation(name):
    """Each direction has its own, and takes its parameters from lists that skip the functions without any."""
    count = (BOUNDED | UNBOUNDED)[name]
    attributes = {
        "activations": ["Sigmoid", name, "Tanh", "HardSigmoid", "Tanh", name],
        "activation_alpha": [0.3, 0.25, 0.6] if count else [0.25],
        "activation_beta": [0.7, 0.4, 0.2] if count == 2 else [0.4],
    }
    check(*node_model("LSTM", *layer("LSTM", 3, 2, 19, 2), hidden_size=19, direction="bidirectional", **attributes))


def test_saturated_gates_and_a_nan_that_stays_in_its_row():
    inputs = layer("LSTM", 4, 3, 20)
    inputs[0] = Live(inputs[0].values * 1e30)
    model, feeds = node_model("LSTM", *inputs, hidden_size=20)
    clean = check(model, feeds)["y0"]
    feeds["x0"][2, 1, 0] = np.nan
    y = load(model).run(feeds)["y0"]
    assert np.isnan(y[2:, :, 1]).all()
    y[2:, :, 1] = clean[2:, :, 1]
    np.testing.assert_array_equal(y, clean)


@pytest.mark.parametrize("op_type", GATES)
def test_a_wide_layer_whose_steps_are_shared_between_threads(op_type):
    check(*node_model(op_type, *layer(op_type, 3, 1, 450), hidden_size=450))


@pytest.mark.parametrize("op_type", GATES)
def test_a_stream_in_chunks_has_the_bits_of_the_whole(op_type):
    x, *weights = layer(op_type, 9, 2, 24)
    count = 1 + (op_type == "LSTM")
    states = [Live(normal(1, 2, 24, seed=i)) for i in range(count)]
    model, feeds = node_model(op_type, x, *weights, None, *states, outputs=1 + count, hidden_size=24)
    loaded, chunks = load(model), []
    whole = loaded.run(feeds)
    for chunk in np.split(x.values, [1, 1, 5]):
        y, *last = loaded.run(feeds | {"x0": chunk}).values()
        feeds |= dict(zip(("x5", "x6"), last, strict=False))
        chunks.append(y)
    np.testing.assert_array_equal(np.concatenate(chunks), whole["y0"])
    np.testing.assert_array_equal(feeds["x5"], whole["y1"])


def test_a_batch_first_export_is_two_steps_and_its_requests_merge():
    _, w, r, b = layer("GRU", 1, 1, 24, 2)
    model = model_of(
        """(float[N,T,5] x) => (float[] y) {
            n = Shape<end=1>(x)  size = Concat<axis=0>(two, n, units)  h = ConstantOfShape(size)
            t = Transpose<perm=[1,0,2]>(x)
            g = GRU<hidden_size=24, direction="bidirectional", linear_before_reset=1>(t, w, r, b, , h)
            u = Transpose<perm=[0,2,1,3]>(g)  v = Reshape(u, joined)  y = Transpose<perm=[1,0,2]>(v) }""",
        w=w,
        r=r,
        b=b,
        two=ints(2),
        units=ints(24),
        joined=ints(0, 0, -1),
    )
    feeds = {"x": normal(8, 6, 5)}
    loaded = assert_agrees(model, feeds, {"x": normal(3, 11, 5)})
    assert actions(loaded, feeds) == ["matmul from 5", "gru of 24, both ways", "slice"]
    assert_rows_are_alone(model, feeds)


def test_the_quantized_lstm_is_at_least_as_close_to_float_as_in_onnxruntime():
    x, w, r, b = layer("LSTM", 6, 2, 32, 2)
    attributes = {"hidden_size": 32, "direction": "bidirectional"}
    (truth,) = by_onnxruntime(*node_model("LSTM", x, w, r, b, **attributes))
    scales = [np.abs(weights).max(2) / np.float32(63) for weights in (w, r)]
    w, r = (np.round(a / s[..., None]).astype(np.int8).swapaxes(1, 2) for a, s in zip((w, r), scales, strict=True))
    zeros = np.zeros(scales[0].shape, np.int8)
    inputs = [x, w, r, b, *[None] * 4, scales[0], zeros, scales[1], zeros]
    model, feeds = node_model("DynamicQuantizeLSTM", *inputs, domain="com.microsoft", **attributes)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    ours, theirs = (np.linalg.norm(y["y0"] - truth) for y in (load(model).run(feeds), run_onnxruntime(model, feeds)))
    assert ours <= theirs < 0.05 * np.linalg.norm(truth)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x4": np.int32([3, 4])}, r"sequence_lens\[1\] is 4; it must be 0 to 3"),
        ({"x4": np.int32([-1, 1])}, r"sequence_lens\[0\] is -1"),
        ({"x4": np.int32([1])}, r"sequence_lens has a batch of \[1\], and the input of \[2\]"),
        ({"x5": normal(1, 1, 8)}, r"an initial state has a batch of \[1\]"),
        ({"x5": normal(2, 2, 4)}, "cannot join"),
        ({"x0": normal(3, 2, 6)}, "has 6 channels"),
    ],
)
def test_inputs_that_do_not_fit(change, message):
    optional = Live(np.int32([3, 1]), free=True), Live(normal(1, 2, 8), free=True)
    model, feeds = node_model("GRU", *layer("GRU", 3, 2, 8), *optional, hidden_size=8)
    with pytest.raises(bytemill.InvalidArgument, match=message):
        load(model).run(feeds | change)
