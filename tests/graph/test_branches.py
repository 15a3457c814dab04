"""If, on constants, shapes and values, and Squeeze without axes, whose rank is a branch too."""

import random

import numpy as np
import pytest

import bytemill
from bytemill.runtime import Cost
from bytemill.runtime.trial import try_out
from tests.graph.onnx_files import actions, assert_agrees, ints, load, model_of, normal

NUMBERS = {"zero": ints(0), "one": ints(1), "two": ints(2), "level": np.float32(0), "w": normal(4, 4)}


def branch(condition, yes, no, outputs="y"):
    """Each side is nodes that make `t` or `e`, or a pair of those and the outputs' declaration."""
    (yes, yes_outputs), (no, no_outputs) = (
        side if isinstance(side, tuple) else (side, f"float[] {name}") for side, name in ((yes, "t"), (no, "e"))
    )
    sides = f"then_branch = a () => ({yes_outputs}) {{ {yes} }}, else_branch = b () => ({no_outputs}) {{ {no} }}"
    return f"{outputs} = If<{sides}>({condition})"


def model_with(body, inputs="float[N,4] x", outputs="float[] y", **weights):
    return model_of(f"({inputs}) => ({outputs}) {{ {body} }}", **NUMBERS, **weights)


POSITIVE = "total = ReduceSum<keepdims=0>(x)  c = Greater(total, level)"
SINGLE = "n = Shape<start=1, end=2>(x)  c = Equal(n, one)"


def test_a_constant_condition_never_reads_the_other_branch():
    model = model_with(branch("c", "t = Relu(x)", "s = Cast<to=8>(x)  e = Cast<to=1>(s)"), c=np.array(True))
    assert assert_agrees(model, {"x": normal(3, 4)}).batching == "rows"


def test_a_condition_on_values_runs_only_its_branch():
    model = model_with(f"{POSITIVE} {branch('c', 't = MatMul(x, w)', 'e = Concat<axis=0>(x, x)')}")
    above, below = {"x": abs(normal(3, 4))}, {"x": -abs(normal(3, 4))}
    loaded = assert_agrees(model, above, below, above)
    assert ["matmul from 4" in actions(loaded, feeds) for feeds in (above, below)] == [True, False]
    assert loaded.batching is None and "choose a branch" in actions(loaded)


def test_a_condition_on_shapes_is_one_native_call_and_requests_merge():
    """The branch that is not taken would fail."""
    model = model_with(f"{SINGLE} {branch('c', 't = Relu(x)', 'e = MatMul(x, w)')}", "float[N,C] x")
    loaded = assert_agrees(model, {"x": normal(3, 1)}, {"x": normal(3, 4)}, {"x": normal(5, 1)})
    assert loaded.batching == "rows" and actions(loaded, {"x": normal(2, 4)}) == ["matmul from 4"]


def test_requests_do_not_merge_if_the_batch_size_picks_the_branch():
    body = f"n = Shape<end=1>(x)  c = Equal(n, one)  {branch('c', 't = Relu(x)', 'e = Neg(x)')}"
    assert assert_agrees(model_with(body), {"x": normal(1, 4)}, {"x": normal(2, 4)}).batching is None


def test_branches_of_different_rank_as_pytorch_writes_squeeze():
    squeeze = branch("c", "t = Squeeze(x, one)", "e = Identity(x)", "s")
    rank = "shape = Shape(s)  rank = Size(shape)  flat = Equal(rank, two)"
    back = branch("flat", "t = Unsqueeze(p, zero)", "e = Identity(p)", "z")
    model = model_with(
        f"{SINGLE} {squeeze} y = MatMul(s, w) p = Tanh(y) {rank} {back}", "float[N,T,4] x", "float[] y, float[] z"
    )
    assert_agrees(model, {"x": normal(3, 1, 4)}, {"x": normal(3, 2, 4)}, {"x": normal(1, 1, 4)})


def test_a_way_that_can_only_fail_refuses_just_its_requests():
    body = f"{SINGLE} {branch('c', 't = Squeeze(x, one)', 'e = Identity(x)', 's')} y = Transpose<perm=[1,0]>(s)"
    loaded = assert_agrees(model_with(body, "float[N,T,4] x"), {"x": normal(3, 1, 4)})
    assert loaded.outputs[0].shape == (4, -1)
    with pytest.raises(bytemill.InvalidArgument, match="not an order of 3 axes"):
        loaded.run({"x": normal(3, 2, 4)})


def test_a_size_found_within_a_branch():
    inner = "above = Greater(x, level)  places = NonZero(above)  t = Cast<to=1>(places)"
    model = model_with(f"{POSITIVE} {branch('c', inner, 'e = Transpose(x)', 's')} y = Concat<axis=1>(s, s)")
    assert_agrees(model, *({"x": normal(3, 4, seed=seed)} for seed in range(6)))


def test_weights_chosen_by_a_fed_number_as_for_a_sampling_rate():
    sides = branch("c", "t = Identity(w)", "e = Transpose(w)", "chosen")
    model = model_with(
        f"c = Equal(rate, wide)  {sides}  y = MatMul(x, chosen)", "float[N,4] x, int64 rate", wide=ints(16000)
    )
    loaded = assert_agrees(model, *({"x": normal(2, 4), "rate": np.array(rate)} for rate in (16000, 8000, 16000)))
    assert try_out(loaded, Cost(2**20, 2**30)) is None


def test_branches_that_give_sequences():
    yes = ("t = SequenceConstruct(x, w)", "seq(float[]) t")
    no = ("e = SequenceConstruct(w, x, x)", "seq(float[]) e")
    model = model_with(f"{POSITIVE} {branch('c', yes, no, 's')} y = ConcatFromSequence<axis=0>(s)")
    assert_agrees(model, {"x": abs(normal(3, 4))}, {"x": -abs(normal(3, 4))})


def test_squeeze_without_axes():
    model = model_with("s = Squeeze(x)  y = Softmax(s)  z = Shape(s)", "float[A,1,B,C,4] x", "float[] y, int64[] z")
    assert_agrees(model, *({"x": normal(a, 1, b, c, 4)} for a in (1, 2) for b in (1, 3) for c in (0, 1, 5)))


def test_problems_within_a_branch_are_named():
    with pytest.raises(bytemill.UnsupportedModel, match=r"not supported: StringNormalizer \(1 node"):
        load(model_with(f"{POSITIVE} {branch('c', 't = Relu(x)', 'e = StringNormalizer(x)')}"))
    with pytest.raises(bytemill.UnsupportedModel, match=r"If 'y': Transpose 'e': .* is not an order"):
        load(model_with(f"{POSITIVE} {branch('c', 't = Softmax<axis=5>(x)', 'e = Transpose<perm=[0]>(x)')}"))
    with pytest.raises(bytemill.UnsupportedModel, match="'nowhere' is used, but nothing defines it"):
        load(model_with(f"{POSITIVE} {branch('c', 't = Relu(nowhere)', 'e = Neg(x)')}"))


def test_branches_that_multiply_are_refused_at_a_limit(monkeypatch):
    monkeypatch.setattr("bytemill.graph.onnx.budget.MAX_REPEATS", 500)
    inputs = ", ".join(f"float[n{i}] x{i}" for i in range(30))
    body = " ".join(f"s{i} = Squeeze(x{i})" for i in range(30)) + f" y = Sum({', '.join(f's{i}' for i in range(30))})"
    with pytest.raises(bytemill.UnsupportedModel, match="its branches unfold to more than the limit of 500"):
        load(model_with(body, inputs))


@pytest.mark.parametrize("place", ["initializer", "constant"])
def test_a_weight_file_named_within_a_branch(place, tmp_path):
    inner = "k = Constant<value=float[1]{0}>()  t = Add(x, k)" if place == "constant" else "t = Add(x, k)"
    model = model_with(f"{POSITIVE} {branch('c', inner, 'e = Neg(x)')}")
    graph = model.graph.node[-1].attribute[0].g
    tensor = graph.node[0].attribute[0].t if place == "constant" else graph.initializer.add(name="k", data_type=1)
    tensor.ClearField("float_data")
    tensor.data_location = tensor.EXTERNAL
    entry = tensor.external_data.add(key="location", value="weights")
    (tmp_path / "weights").write_bytes(np.float32(5).tobytes())
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert bytemill.load(path).run({"x": np.ones((1, 4), np.float32)})["y"].tolist() == [[6] * 4]
    with pytest.raises(bytemill.UnsupportedModel, match="an upload must be one file"):
        bytemill.load(path, external_data=False)
    entry.value = "../weights"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(bytemill.UnsupportedModel, match="outside the model's own folder"):
        bytemill.load(path)


class RandomBranches:
    """Nested branches and selections on tensors of [rows, 4]. A branch may read any tensor from around it."""

    def __init__(self, seed):
        self.random, self.count = random.Random(seed), 0

    def body(self, visible, depth):
        visible, lines = list(visible), []
        for _ in range(self.random.randint(1, 4 - depth)):
            self.count += 1
            y, x, other = f"v{self.count}", self.random.choice(visible[-2:]), self.random.choice(visible)
            kinds = [self.plain, self.select, self.on_values, self.on_shapes]
            lines.append(self.random.choice(kinds[: 4 if depth < 2 else 2])(y, x, other, visible, depth))
            visible.append(y)
        return " ".join(lines), visible[-1]

    def plain(self, y, x, other, *_):
        squeezed = f"{y}s = Squeeze({x})  {y}n = Neg({y}s)  {y} = Reshape({y}n, rows)"
        return self.random.choice([f"{y} = MatMul({x}, w)", f"{y} = Concat<axis=0>({x}, {other})", squeezed])

    def select(self, y, x, *_):
        kept = f"{y}c = Gather<axis=1>({x}, first)  {y}m = Greater({y}c, level)  {y}k = Compress<axis=0>({x}, {y}m)"
        return f"{kept}  {y} = Concat<axis=0>({y}k, row)"

    def on_values(self, y, x, _, visible, depth):
        return f"{y}t = ReduceSum({x})  {y}c = Greater({y}t, level)  {self.sides(y, visible, depth)}"

    def on_shapes(self, y, x, _, visible, depth):
        return f"{y}n = Shape<end=1>({x})  {y}c = Greater({y}n, two)  {self.sides(y, visible, depth)}"

    def sides(self, y, visible, depth):
        (yes, t), (no, e) = self.body(visible, depth + 1), self.body(visible, depth + 1)
        return branch(f"{y}c", (yes, f"float[] {t}"), (no, f"float[] {e}"), y)


def test_random_branches_agree_with_onnxruntime():
    for seed in range(60):
        body, y = RandomBranches(seed).body(["x"], 0)
        model = model_with(body, outputs=f"float[] {y}", first=np.int64(0), rows=ints(-1, 4), row=normal(1, 4))
        assert_agrees(model, *({"x": normal(rows, 4, seed=seed + i)} for i, rows in enumerate((1, 2, 5, 5))))
