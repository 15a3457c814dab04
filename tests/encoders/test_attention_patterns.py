"""Attention as exporters write it, and products that read their operands in place."""

import random

import numpy as np
import pytest

import bytemill
from tests.graph.onnx_files import (
    actions,
    assert_agrees,
    assert_same_bits,
    ints,
    load,
    model_of,
    normal,
    run_everywhere,
    run_onnxruntime,
)

NUMBERS = {"zero": 0, "one": 1, "root": 0.6, "three": 3, "mild": -1e4, "lowest": -3.4028235e38, "none": -np.inf}
WEIGHTS = {name: np.float32(value) for name, value in NUMBERS.items()} | {
    "heads": ints(0, 0, 3, 8),
    "joined": ints(0, 0, 24),
    "packed": ints(0, 0, 3, 3, 8),
    "wide": ints(1, 2),
    "first": ints(0),
    "last": ints(-1),
    "by_head": normal(3, 1, 1),
    **{f"at{index}": np.int64(index) for index in range(3)},
}
# With a Pow it counts as a transformer, whose axes of one name are one size.
SPLIT = (
    "xx = Pow(x, one)  a, b, c = Split<axis=2, num_outputs=3>(xx)"
    "  d = Reshape(a, heads)  e = Reshape(b, heads)  f = Reshape(c, heads)"
)
HEADS = f"{SPLIT}  q = Transpose<perm=[0,2,1,3]>(d)  k = Transpose<perm=[0,2,3,1]>(e)  v = Transpose<perm=[0,2,1,3]>(f)"
SCORES = f"{HEADS}  s = MatMul(q, k)"
SEEN = "u = Unsqueeze(mask, wide)  seen = Cast<to=9>(u)"
BIAS = f"{SEEN}  bias = Where(seen, zero, lowest)"
JOIN = "t = Transpose<perm=[0,2,1,3]>(o)  y = Reshape(t, joined)"
FINISH = f"p = Softmax(z)  o = MatMul(p, v)  {JOIN}"
MERGE = "qs = Shape<start=2>(q)  ks = Shape<start=2>(k)  q3 = Concat<axis=0>(last, qs)  k3 = Concat<axis=0>(last, ks)"

SPELLINGS = {
    "BERT": f"{SCORES}  {BIAS}  g = Div(s, three)  z = Add(g, bias)  {FINISH}",
    "scaled_dot_product_attention": f"{HEADS}  {SEEN}  bias = Where(seen, zero, none)"
    "  g = Mul(q, root)  h = Mul(k, root)"
    "  s = MatMul(g, h)  z = Add(s, bias)  p = Softmax(z)  n = IsNaN(p)"
    f"  w = Where(n, zero, p)  o = MatMul(w, v)  {JOIN}",
    "DistilBERT": f"{SCORES}  {SEEN}  n = Not(seen)  to = Shape(s)"
    f"  h = Expand(n, to)  z = Where(h, lowest, s)  {FINISH}",
    "a mild fill": f"{SCORES}  {SEEN}  z = Where(seen, s, mild)  {FINISH}",
    "TensorFlow": f"{SCORES}  u = Unsqueeze(mask, wide)  m = Cast<to=1>(u)  n = Sub(m, one)  bias = Mul(n, huge)"
    f"  g = Mul(root, s)  z = Sub(g, bias)  {FINISH}",
    "two biases": f"{SCORES}  {BIAS}  g = Add(by_head, s)  h = Add(g, bias)  z = Max(h, lowest)  {FINISH}",
    "JAX": f"{SCORES}  m = ReduceMax(s, last)  g = Sub(s, m)  h = Exp(g)  n = ReduceSum(h, last)  p = Div(h, n)"
    f"  o = MatMul(p, v)  {JOIN}",
    "a steadied softmax": f"{SCORES}  m = ReduceMax(s, last)  z = Sub(s, m)  {FINISH}",
    "timm and Paddle": "a = Reshape(x, packed)  b = Transpose<perm=[2,0,3,1,4]>(a)"
    "  c = Gather(b, at0)  e = Gather(b, at1)"
    f"  v = Gather(b, at2)  q = Mul(c, root)  k = Transpose<perm=[0,1,3,2]>(e)  z = MatMul(q, k)  {FINISH}",
    "BART": f"{HEADS}  {BIAS}  {MERGE}  qm = Reshape(q, q3)  km = Reshape(k, k3)"
    "  vm = Reshape(v, q3)  s = MatMul(qm, km)"
    "  lead = Shape<end=3>(q)  keys = Shape<start=3>(k)  four = Concat<axis=0>(lead, keys)  g = Reshape(s, four)"
    "  h = Add(g, bias)  back = Shape(s)  z = Reshape(h, back)  p = Softmax(z)  r = MatMul(p, vm)  to = Shape(q)"
    f"  o = Reshape(r, to)  {JOIN}",
}


def model_for(body, outputs="float[] y"):
    return model_of(
        f"(float[N,T,72] x, int64[N,T] mask) => ({outputs}) {{ {body} }}", huge=np.float32(-1e30), **WEIGHTS
    )


def request(*lengths):
    longest = max(lengths)
    mask = (np.arange(longest) < np.array(lengths)[:, None]).astype(np.int64)
    return {"x": normal(len(lengths), longest, 72), "mask": mask}


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_is_one_step_without_copies(name):
    model, feeds = model_for(SPELLINGS[name]), request(37, 5, 0, 16)
    loaded = assert_agrees(model, feeds, request(1), request(2, 70))
    steps = [step for step in actions(loaded, feeds) if not step.startswith("map") and step != "expand"]
    assert [step.removesuffix(" + mask") for step in steps] == ["attention"]
    assert loaded.batching == "rows"
    alone = loaded.run({name: x[1:2] for name, x in feeds.items()})
    assert_same_bits(alone, {"y": run_everywhere(model, feeds)["y"][1:2]})


@pytest.mark.parametrize(
    "body",
    [
        f"{SCORES}  {SEEN}  g = Where(seen, s, zero)  z = Add(g, by_head)  {FINISH}",
        f"{SCORES}  z = Tanh(s)  {FINISH}",
        f"{SCORES}  p = Softmax<axis=2>(s)  o = MatMul(p, v)  {JOIN}",
        f"{SCORES}  z = Div(three, s)  {FINISH}",
        f"{SCORES}  z = Sub(by_head, s)  {FINISH}",
    ],
)
def test_other_arithmetic_on_the_scores_keeps_its_meaning(body):
    feeds = request(9, 4)
    assert not any(
        "attention" in step for step in actions(assert_agrees(model_for(body), feeds, tolerance=1e-3), feeds)
    )


SCORE_STEPS = [
    "Mul({}, root)",
    "Div({}, three)",
    "Add({}, bias)",
    "Add(by_head, {})",
    "Sub({}, by_head)",
    "Add({}, s)",
    "Where(seen, {}, lowest)",
    "Where(seen, {}, none)",
    "Where(seen, {}, mild)",
    "Max({}, lowest)",
    "Max({}, zero)",
]


@pytest.mark.parametrize("seed", range(4))
def test_random_arithmetic_on_the_scores(seed):
    """Fused or not. The last text is all padding, which each kind of mask treats in its own way."""
    draw = random.Random(seed)
    for _ in range(20):
        steps = draw.choices(SCORE_STEPS, k=draw.randint(1, 4))
        nodes = (f"s{index + 1} = {step.format(f's{index}')}" for index, step in enumerate(steps))
        model = model_for(
            f"{SCORES}  {BIAS}  s0 = Identity(s)  {'  '.join(nodes)}  z = Identity(s{len(steps)})  {FINISH}"
        )
        feeds = request(19, 3, 0)
        found, wanted = load(model).run(feeds)["y"], run_onnxruntime(model, feeds)["y"]
        np.testing.assert_allclose(found, wanted, atol=2e-2, err_msg=str(steps))


@pytest.mark.parametrize("fill", [-1e4, -1e9, -1e30, -np.inf])
@pytest.mark.parametrize("step", ["Where(seen, s, fill)", "Where(hidden, fill, s)", "Add(s, bias)"])
@pytest.mark.parametrize("queries", [1, 2])
def test_a_mask_hides_a_key_only_as_far_as_its_number_does(fill, step, queries):
    """The first key is seen and scores -20,000, so the second, which scores 0, wins if its mask is only -10,000."""
    body = f"""s = MatMul(q, k)  hidden = Not(seen)  bias = Where(seen, zero, fill)  z = {step}
               p = Softmax(z)  y = MatMul(p, v)"""
    inputs = f"float[N,2,1] q, float[N,1,2] k, float[N,2,1] v, bool[N,{queries},2] seen"
    model = load(model_of(f"({inputs}) => (float[] y) {{ {body} }}", fill=np.float32(fill), zero=np.float32(0)))
    feeds = {"q": np.float32([[[1], [1]]]), "k": np.float32([[[-2e4, 0]]]), "v": np.float32([[[1], [2]]])}
    y = model.run(feeds | {"seen": np.array([[[True, False]] * queries])})["y"]
    assert y.ravel().tolist() == ([2, 2] if fill > -2e4 else [1, 1])
    assert "attention + mask" in actions(model)


def test_weights_that_are_an_output_too():
    assert_agrees(model_for(SPELLINGS["BERT"], "float[] y, float[] p"), request(9, 4))


def test_a_long_text_takes_memory_in_proportion_and_is_shared_among_threads():
    model = model_for(SPELLINGS["BERT"])
    short, long = (load(model).cost(request(length)).memory_bytes for length in (2048, 8192))
    assert long <= 4 * short
    assert_same_bits(run_everywhere(model, request(400)), assert_agrees(model, request(400)).run(request(400)))


def test_a_mask_of_the_wrong_length_is_refused():
    text = f"(float[N,T,72] x, int64[M,S] mask) => (float[] y) {{ {SPELLINGS['BERT']} }}"
    loaded = assert_agrees(model_of(text, **WEIGHTS), request(7, 3) | {"mask": ints(1, 1, 0, 1, 1, 0, 0)[None]})
    for shape in ((2, 6), (3, 7)):
        with pytest.raises(bytemill.InvalidArgument):
            loaded.run(request(7, 3) | {"mask": np.ones(shape, np.int64)})


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(1, 1, 1), (5, 0, 3), (13, 300, 70), (400, 17, 16), (7, 600, 129)]
)
@pytest.mark.parametrize("transposed", ["", "a", "b", "ab"])
def test_products_of_every_size_and_order(rows, depth, columns, transposed):
    a, b = normal(2, rows, depth), normal(2, depth, columns, seed=1)
    feeds = {name: x.mT.copy() if name in transposed else x for name, x in (("a", a), ("b", b))}
    moves = (f"{name}2 = {'Transpose<perm=[0,2,1]>' if name in transposed else 'Identity'}({name})" for name in "ab")
    model = model_of(f"(float[N,A,B] a, float[N,C,D] b) => (float[] y) {{ {'  '.join(moves)}  y = MatMul(a2, b2) }}")
    np.testing.assert_allclose(run_everywhere(model, feeds)["y"], a.astype(float) @ b, rtol=0, atol=2e-4)
    assert actions(load(model), feeds) == ["matmul"]


def random_moves(draw, name, shape, weights):
    """Nodes that move the tensor `name` about at random, the name of their result, and its shape."""
    nodes = []
    for step in range(draw.randint(1, 4)):
        axis, source, name = draw.randrange(len(shape)), name, f"{name}{step}"
        kind = draw.choice(["transpose", "reshape", "slice", "gather", "expand"])
        x = np.empty(shape)
        if kind == "transpose":
            order = draw.sample(range(x.ndim), x.ndim)
            node, shape = f"Transpose<perm={order}>({source})", x.transpose(order).shape
        elif kind == "slice":
            start, stride = draw.randrange(shape[axis]), draw.choice([1, 1, 2, -1])
            operands = {"start": start, "stop": 99 * stride, "axis": axis, "step": stride}
            weights |= {f"{name}_{role}": ints(value) for role, value in operands.items()}
            node = f"Slice({source}, {', '.join(f'{name}_{role}' for role in operands)})"
            shape = x[(slice(None),) * axis + (slice(start, None, stride),)].shape
        elif kind == "gather" and x.ndim > 2:
            weights[f"{name}_at"] = np.int64(draw.randrange(-shape[axis], shape[axis]))
            node, shape = f"Gather<axis={axis}>({source}, {name}_at)", x.take(0, axis).shape
        elif kind == "expand":
            shape = (2, *(3 if size == 1 else size for size in shape))
            node, weights[f"{name}_to"] = f"Expand({source}, {name}_to)", ints(*shape)
        else:
            sizes = [draw.choice([n for n in range(1, 7) if x.size % n == 0])]
            sizes += [draw.choice([n for n in range(1, 13) if x.size // sizes[0] % n == 0]), -1]
            node, weights[f"{name}_to"], shape = f"Reshape({source}, {name}_to)", ints(*sizes), x.reshape(sizes).shape
        nodes.append(f"{name} = {node}")
    return "  ".join(nodes), name, shape


@pytest.mark.parametrize("seed", range(6))
def test_random_moves_around_a_product(seed):
    draw = random.Random(seed)
    for _ in range(25):
        weights, feeds = {}, {"x": normal(2, 6, 4, 3)}
        before, moved, shape = random_moves(draw, "x", (2, 6, 4, 3), weights)
        on_left = draw.random() < 0.5
        feeds["w"] = normal(shape[-1], 4) if on_left else normal(4, shape[-2])
        result = (*shape[:-1], 4) if on_left else (*shape[:-2], 4, shape[-1])
        after, last, _ = random_moves(draw, "p", result, weights)
        body = f"{before}  p = MatMul({f'{moved}, w' if on_left else f'w, {moved}'})  {after}  y = Neg({last})"
        assert_agrees(
            model_of(f"(float[2,6,4,3] x, float{list(feeds['w'].shape)} w) => (float[] y) {{ {body} }}", **weights),
            feeds,
        )
