"""The random operators: their distributions, and that a seed settles their bits."""

import math
from statistics import NormalDist

import numpy as np
import pytest

import bytemill
from bytemill.runtime import PackedCache
from tests.graph.onnx_files import assert_same_bits, load, model_of, normal, run_everywhere

COUNT = 100_000
ALL = model_of("""(float[N,3] x) => (float[] a, float[] b, double[] c, float[] d, int32[] e) {
    a = RandomNormalLike(x)  b = RandomUniformLike(x)  c = RandomNormal<shape=[70000], dtype=11>()
    p = Sigmoid(x)  d = Bernoulli(p)  e = Multinomial<sample_size=2>(x)
}""")


def drawn(nodes, x=None, **options):
    x = np.zeros(COUNT, np.float32) if x is None else x
    return load(model_of(f"(float{list(x.shape)} x) => (float[] y) {{ {nodes} }}")).run({"x": x}, **options)["y"]


def split_mix(state, count):
    """The generator as it was published: one number after another, from a state that moves on."""
    for _ in range(count):
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31


@pytest.mark.parametrize("seed", [0, 5, 2**64 - 1])
def test_the_numbers_are_split_mix_64s(seed):
    assert next(split_mix(0, 1)) == 0xE220A8397B1DCDAF
    key = next(split_mix(next(split_mix(seed, 1)), 1))
    expected = np.array([(z >> 11) / 2**53 for z in split_mix(key, 100)])
    np.testing.assert_array_equal(drawn("y = RandomUniform<shape=[100], seed=0.0, dtype=11>()", seed=seed), expected)


@pytest.mark.parametrize("dtype", [1, 11])
@pytest.mark.parametrize(
    ("node", "share_below"),
    [
        ("RandomUniformLike<low=-1.0, high=3.0, dtype={}>(x)", lambda y: (y + 1) / 4),
        (f"RandomUniform<shape=[{COUNT}], dtype={{}}>()", lambda y: y),
        ("RandomNormalLike<mean=2.0, scale=3.0, dtype={}>(x)", NormalDist(2, 3).cdf),
        (f"RandomNormal<shape=[{COUNT}], seed=1.5, dtype={{}}>()", NormalDist().cdf),
    ],
)
def test_the_distribution(node, share_below, dtype):
    """Kolmogorov's test at the level of 1 in 1,000, and no correlation between neighbours."""
    y = drawn(f"y = {node.format(dtype)}")
    assert y.dtype == (np.float32 if dtype == 1 else np.float64)
    gaps = [abs(share_below(value) - at / 1000) for at, value in enumerate(np.sort(y)[:: COUNT // 1000].tolist())]
    assert max(gaps) < 1.95 / math.sqrt(COUNT)
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < 4 / math.sqrt(COUNT)


def test_bernoulli_follows_its_probabilities():
    chances = np.tile(np.float32([0, 0.1, 0.5, 1]), (COUNT, 1))
    shares = drawn("y = Bernoulli<dtype=9>(x)", chances).mean(0)
    np.testing.assert_allclose(shares, chances[0], atol=0.005)
    assert shares[[0, 3]].tolist() == [0, 1]


def test_multinomial_follows_its_logits():
    logits = np.float32([[0, -np.inf, 1, 2, -np.inf], [-np.inf, 500, 500, 0, 501]])
    y = drawn(f"y = Multinomial<sample_size={COUNT}>(x)", logits)
    weights = np.exp(logits - logits.max(1, keepdims=True))
    shares = np.array([np.bincount(row, minlength=5) for row in y]) / COUNT
    np.testing.assert_allclose(shares, weights / weights.sum(1, keepdims=True), atol=0.005)
    assert y.dtype == np.int32 and not shares[weights == 0].any()


def test_nodes_draw_apart_unless_they_share_a_seed():
    def difference(first, second):
        return drawn(f"a = RandomNormalLike{first}(x)  b = RandomNormalLike{second}(x)  y = Sub(a, b)")

    assert not difference("<seed=3.0>", "<seed=3.0>").any()
    for pair in (("", ""), ("<seed=3.0>", "<seed=4.0>"), ("<seed=0.0>", "")):
        assert difference(*pair).var() == pytest.approx(2, rel=0.03)


def test_each_turn_of_a_loop_draws_anew():
    inner = 'u = Loop<body = n (int64 j, bool d) => (bool d, float[] v) { v = RandomUniformLike(x) }>(n, "")'
    nodes = (
        f'n = Constant<value_int=5>()  y = Loop<body = b (int64 i, bool c) => (bool c, float[] u) {{ {inner} }}>(n, "")'
    )
    y = drawn(nodes, normal(4))
    assert y.shape == (5, 5, 4) and len(set(y.flat)) == y.size
    assert not np.isin(drawn(nodes, normal(4), seed=1), y).any()


def test_one_input_and_seed_have_one_answer(tmp_path):
    feeds = {"x": normal(30_000, 3)}
    expected = run_everywhere(ALL, feeds)
    first, second = (load(ALL, cache=PackedCache(tmp_path)) for _ in range(2))
    assert second.from_cache and second.batching is None and [x.name for x in second.inputs] == ["x"]
    other = second.run(feeds, seed=7)
    assert_same_bits(second.run(feeds), expected)
    assert_same_bits(first.run(feeds, seed=7), other)
    assert all((other[name] != expected[name]).mean() > 0.3 for name in expected)


@pytest.mark.parametrize("seed", [-1, 2**64, 1.5, "7"])
def test_a_bad_seed_is_refused(seed):
    with pytest.raises(bytemill.InvalidArgument, match="seed is"):
        load(ALL).run({"x": normal(1, 3)}, seed=seed)
