"""Bad models get one clear refusal at load, and open nothing that they should not."""

import contextlib
import os
import random

import numpy as np
import onnx
import pytest

import bytemill
from tests.graph.networks import NETWORKS, quantized
from tests.graph.onnx_files import ints, load, model_of, normal

IMAGE = "(float[1,4,8,8] x) => (float[] y)"
W = normal(6, 4, 3, 3)


def refusal(model):
    with pytest.raises(bytemill.UnsupportedModel) as caught:
        load(model)
    return str(caught.value)


def test_each_missing_operator_is_named_once():
    layers = " ".join(f"m{i} = acme.Magic(t{i})  t{i + 1} = acme.Spell(m{i})" for i in range(31))
    message = refusal(model_of(f"{IMAGE} {{ t0 = Relu(x)  {layers}  y = acme.Wand(t31) }}"))
    assert message == (
        "the model cannot run: these operators are not supported: acme.Magic (31 nodes, such as 'm0'), "
        "acme.Spell (31 nodes, such as 't1'), acme.Wand (1 node, 'y'). "
        "Bytemill's docs/onnx-models.md#operators lists those that are"
    )


def test_independent_problems_are_listed_together_and_those_that_follow_are_not():
    body = """a = Tile(x, x)  b = Tile(x, x)  c = Softmax<axis=9>(x)  d = acme.Magic(x)
              e = Reshape(x, d)  f = Conv(x, d)  y = Sum(a, b, c, e, f)"""
    first, second, third = refusal(model_of(f"{IMAGE} {{ {body} }}")).split("; ")
    assert first.endswith("Tile 'a' and 1 more like it: repeats is float32 [1, 4, 8, 8], not a list of sizes")
    assert second == "Softmax 'c': there is no axis 9 among 4"
    assert "acme.Magic (1 node, 'd')" in third


def test_a_refusal_stays_short():
    body = " ".join(f"t{i} = Softmax<axis={i + 9}>(x)" for i in range(500))
    message = refusal(model_of(f"{IMAGE} {{ {body}  y = Sum({','.join(f't{i}' for i in range(500))}) }}"))
    assert len(message) < 1000 and message.endswith("and 490 more")


@pytest.mark.parametrize(
    ("body", "weights", "words"),
    [
        ("a = Relu(y)  y = Add(a, x)", {}, "cycle"),
        ("y = Add(x, nothing)", {}, "'nothing' is used, but nothing defines it"),
        ("y = Relu(x)  y = Sigmoid(x)", {}, "defined twice"),
        ("y = Conv<kernel_shape=[5,5]>(x, w)", {"w": W}, "kernel_shape contradicts"),
        ("y = Conv<group=2>(x, w)", {"w": W}, "has 4 channels; the weights take 8"),
        ("y = Conv<strides=[0,1]>(x, w)", {"w": W}, "strides"),
        ("y = Conv<pads=[1,1]>(x, w)", {"w": W}, "pads"),
        ("y = Conv<dilations=[9,9]>(x, w)", {"w": W}, "kernel spans 19"),
        ("y = Conv(x, w, b)", {"w": W, "b": normal(5)}, "bias"),
        ("y = MaxPool<kernel_shape=[2,2], pads=[3,3,3,3]>(x)", {}, "holds no element"),
        ("y = MatMul(x, w)", {"w": normal(7, 3)}, "the weights take 7"),
        ("y = Add(x, w)", {"w": normal(7)}, "do not broadcast"),
        ("y = Reshape(x, s)", {"s": ints(3, -1)}, "cannot reshape"),
        ("y = Transpose<perm=[0,0,1,2]>(x)", {}, "not an order"),
        ("y = Gather(x, i)", {"i": ints(1)}, "outside an axis"),
        ("y = Softmax<axis=4>(x)", {}, "no axis 4"),
        ("y = Dropout(x, r, t)", {"r": np.float32(0.5), "t": True}, "eval mode"),
        ("k = ConstantOfShape(s)  y = Add(x, k)", {"s": ints(10**5, 10**5, 1, 1)}, "the limit is 16,777,216"),
        ("y = Add(a, b)", {"a": normal(9000, 1), "b": normal(9000)}, "the limit is 16,777,216"),
        ("y = Expand(x, s)", {"s": ints(2**40, 1, 1, 1)}, "2^44"),
    ],
)
def test_contradictions_are_named(body, weights, words):
    assert words in refusal(model_of(f"{IMAGE} {{ {body} }}", **weights))


def test_constants_that_double_step_by_step_are_stopped():
    doubling = " ".join(f"k{i + 1} = Concat<axis=0>(k{i}, k{i})" for i in range(40))
    assert "limit" in refusal(model_of(f"{IMAGE} {{ {doubling} y = Add(x, k40) }}", k0=np.ones(1, np.float32)))


def test_a_long_chain_loads_and_a_longer_one_is_refused():
    def chain(count):
        body = " ".join(f"t{i + 1} = Neg(t{i})" for i in range(count))
        return model_of(f"(float[2] t0) => (float[] t{count}) {{ {body} }}")

    assert load(chain(3001)).run({"t0": np.float32([1, 2])})["t3001"].tolist() == [-1, -2]
    assert "the limit is 20,000" in refusal(chain(20_001))


def sums(count, width):
    model = model_of(f"(float[N,2] t0) => (float[] t{count}) {{ }}")
    model.graph.node.extend(onnx.helper.make_node("Sum", [f"t{i}"] * width, [f"t{i + 1}"]) for i in range(count))
    return model


def test_a_wide_node_loads_and_a_wider_one_is_refused():
    assert load(sums(1, 500)).run({"t0": np.float32([[1, 2]])})["t1"].tolist() == [[500, 1000]]
    assert "Sum 't1' has 300,001 inputs, outputs and attributes; the limit is 10,000" in refusal(sums(1, 300_000))
    assert "the limit is 400,000" in refusal(sums(50, 9000))


def test_many_outputs_are_refused():
    model = sums(1, 2)
    model.graph.output.extend(onnx.ValueInfoProto(name=f"y{i}") for i in range(10_000))
    assert "10,002 inputs and outputs; the limit is 10,000" in refusal(model)


def test_the_steps_of_all_nodes_count_together(monkeypatch):
    monkeypatch.setattr("bytemill.graph.onnx.budget.MAX_PRIMITIVES", 1000)
    assert load(sums(9, 100)).outputs[0].shape == (-1, 2)
    assert "limit of 1,000 primitive steps" in refusal(sums(11, 100))


def test_a_step_that_is_costly_to_plan_counts_for_more():
    pads = " ".join(f'p{i} = Pad<mode="wrap">(x, far)' for i in range(200))
    text = f"(float[2] x) => (float[] y) {{ {pads}  y = Sum({','.join(f'p{i}' for i in range(200))}) }}"
    assert "primitive steps" in refusal(model_of(text, far=ints(0, 8000)))


def test_shape_arithmetic_that_nests_without_end_is_refused():
    for step, count in (("Floor({0})", 4100), ("Mul({0}, {0})", 40)):
        steps = " ".join(f"f{i + 1} = {step.format(f'f{i}')}" for i in range(count))
        to = 1 if "Floor" in step else 7
        text = f"(float[N] x) => (float[] f{count}) {{ n = Shape(x)  f0 = Cast<to={to}>(n)  {steps} }}"
        assert "too deeply nested" in refusal(model_of(text))


def test_files_that_are_not_models(tmp_path):
    whole = model_of(f"{IMAGE} {{ y = Conv(x, w) }}", w=W).SerializeToString()
    path = tmp_path / "model.onnx"
    for content in (
        b"",
        b"PK\3\4",
        b"version https://git-lfs",
        *(whole[:size] for size in range(1, len(whole) - 30, 7)),
    ):
        path.write_bytes(content)
        with pytest.raises(bytemill.UnsupportedModel, match="not an ONNX model"):
            bytemill.load(path)
    os.mkfifo(tmp_path / "pipe")
    for name, words in (("pipe", "regular file"), (".", "no file config.json"), ("absent", "No such file")):
        with pytest.raises(bytemill.UnsupportedModel, match=words):
            bytemill.load(tmp_path / name)


def damage_and_run(whole, shape, seed, path):
    rng, content = random.Random(seed), bytearray(whole)
    structure = len(whole) - sum(x.ByteSize() for x in onnx.load_from_string(whole).graph.initializer)
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(rng.choice([structure, len(content)]))
        content[at] = rng.choice([0, 1, 2, 3, 127, 255, content[at] ^ 1, rng.randrange(256)])
    path.write_bytes(content)
    try:
        model = bytemill.load(path)
    except bytemill.UnsupportedModel:
        return "refused"
    with contextlib.suppress(bytemill.InvalidArgument, bytemill.LimitExceeded):
        if model.cost(feeds := {"x": normal(2, *shape)}).memory_bytes < 2**26:
            model.run(feeds)
            return "ran"
    return "loaded"


@pytest.mark.parametrize(
    ("name", "form"), [("branching", "qdq-signed"), ("mobile", "qoperator-unsigned"), ("segmenter", "qdq-signed")]
)
def test_damaged_files_load_or_are_refused(name, form, tmp_path):
    make, shape = NETWORKS[name]
    whole = quantized(make(), form, normal(2, *shape), tmp_path).SerializeToString()
    outcomes = {damage_and_run(whole, shape, seed, tmp_path / "damaged.onnx") for seed in range(200)}
    assert outcomes >= {"ran", "refused"}


@pytest.fixture
def external(tmp_path):
    """Writes a model whose weights are at `location`. Good weights lie both inside its folder and outside."""
    (tmp_path / "model/sub").mkdir(parents=True)
    for name in ("outside.data", "model/sub/inside.data"):
        (tmp_path / name).write_bytes(np.float32([9, 1, 2]).tobytes())

    def write(location, length=8):
        model = model_of("(float[2] x) => (float[] y) { y = Add(x, w) }", w=np.zeros(2, np.float32))
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, 4, length)
        model.graph.initializer[0].ClearField("raw_data")
        (path := tmp_path / "model/model.onnx").write_bytes(model.SerializeToString())
        return path

    return write


def test_weight_files_load_from_inside_the_folder(external):
    assert bytemill.load(external("sub/inside.data")).run({"x": np.float32([10, 20])})["y"].tolist() == [11, 22]


def test_weight_files_load_from_nowhere_else(external, tmp_path):
    (tmp_path / "model/link.data").symlink_to(tmp_path / "outside.data")
    (tmp_path / "model/up").symlink_to(tmp_path)
    for location in ("../outside.data", str(tmp_path / "outside.data"), "link.data", "up/outside.data"):
        with pytest.raises(bytemill.UnsupportedModel, match="outside the model's own folder"):
            bytemill.load(external(location))


def test_missing_and_short_weight_files_are_named(external):
    with pytest.raises(bytemill.UnsupportedModel, match=r"'gone\.data': No such file"):
        bytemill.load(external("gone.data"))
    with pytest.raises(bytemill.UnsupportedModel, match="truncated"):
        bytemill.load(external("sub/inside.data", length=12))


def test_an_upload_opens_no_weight_file_even_if_the_model_is_cached(external, tmp_path):
    path, cache = external("sub/inside.data"), bytemill.runtime.PackedCache(tmp_path / "cache")
    bytemill.load(path, cache)
    for each in (None, cache):
        with pytest.raises(bytemill.UnsupportedModel, match="bytemill push"):
            bytemill.load(path, each, external_data=False)
