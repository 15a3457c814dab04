"""Attention over sequences that lie end to end."""

import numpy as np
import pytest

import bytemill
from tests.graph import encoder_reference as reference
from tests.graph.onnx_files import assert_same_bits, ints, load, model_of, normal, run_everywhere


def attention(width, heads, scale=0.25, window=-1, causal=False, **tables):
    names = ", ".join(name if name in tables else '""' for name in ("position_bias", "rotary", "position_vectors"))
    attributes = f"heads={heads}, scale={scale}, window={window}, causal={int(causal)}"
    node = f"y = bytemill.attention<{attributes}>(qkv, offsets, {names})"
    return model_of(f"(float[T,{3 * width}] qkv, int64[S] offsets) => (float[] y) {{ {node} }}", **tables)


@pytest.mark.parametrize(
    ("heads", "head_size", "window", "radius", "rotates"),
    [(2, 32, -1, 0, 0), (3, 10, -1, 5, 0), (1, 64, 9, 0, 1), (1, 70, 0, 200, 1), (2, 1, 30, 1, 0), (1, 6, 2**62, 0, 1)],
)
def test_it_matches_float64_and_a_sequence_gets_the_same_bits_alone(heads, head_size, window, radius, rotates):
    offsets = np.cumsum([0, 1, 0, 7, 16, 17, 83, 2, 6])
    qkv, options = normal(offsets[-1], 3 * heads * head_size, scale=2), {"window": window}
    if radius:
        options["position_bias"] = normal(heads, 2 * radius + 1)
    if rotates:
        angles = normal(83, head_size // 2, scale=3)
        options["rotary"] = np.concatenate([np.cos(angles), np.sin(angles)], 1)
    model = attention(heads * head_size, heads, **options)
    y = run_everywhere(model, {"qkv": qkv, "offsets": offsets})["y"]
    np.testing.assert_allclose(y, reference.attention(qkv, offsets, heads, 0.25, **options), rtol=0, atol=4e-5)
    alone = load(model).run({"qkv": qkv[24:41], "offsets": ints(0, 17)})
    assert_same_bits(alone, {"y": y[24:41]})


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 2e-5), ("int16", 4e-3)])
@pytest.mark.parametrize(
    ("heads", "head_size", "lengths", "options"),
    [
        (3, 10, [17, 1, 0, 64, 13, 96], {}),
        (2, 64, [70, 5], {"causal": True}),
        (1, 8, [601], {}),
        (2, 3, [30, 530], {"window": 40}),
    ],
)
def test_vectors_for_the_distance_add_two_terms(precision, tolerance, heads, head_size, lengths, options):
    offsets, width = np.cumsum([0, *lengths]), heads * head_size
    qkv, vectors = normal(offsets[-1], 3 * width), normal(2, 2 * max(lengths) - 1, width)
    model = attention(width, heads, position_vectors=vectors, **options)
    y = run_everywhere(model, {"qkv": qkv, "offsets": offsets}, precision=precision)["y"]
    wanted = reference.attention(qkv, offsets, heads, 0.25, position_vectors=vectors, **options)
    np.testing.assert_allclose(y, wanted, rtol=0, atol=tolerance)
    alone = load(model, precision=precision).run({"qkv": qkv[: lengths[0]], "offsets": offsets[:2]})
    assert_same_bits(alone, {"y": y[: lengths[0]]})


def test_huge_scores_pick_one_key_and_a_nan_stays_in_its_sequence():
    qkv, offsets = normal(40, 24, scale=1e6), ints(0, 20, 40)
    qkv[3, 9] = np.nan
    y = run_everywhere(attention(8, 1), {"qkv": qkv, "offsets": offsets})["y"]
    assert np.isnan(y[:20]).all()
    np.testing.assert_array_equal(y[20:], reference.attention(qkv[20:], ints(0, 20), 1, 0.25))


def test_memory_grows_with_the_length():
    model = load(attention(64, 1))
    short, long = (model.cost({"qkv": np.empty((n, 192), np.float32), "offsets": ints(0, n)}) for n in (2048, 8192))
    assert long.memory_bytes <= 4 * short.memory_bytes


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ([0, 5], "must run from 0 to the number of tokens, 6"),
        ([0, 9, 6], "must never decrease"),
        ([0, -(2**63), 6], "must never decrease"),
        ([], "must hold 0"),
        ([0, 1, 6], "sequence 1 has 5 tokens; attention takes at most 4"),
    ],
)
@pytest.mark.parametrize("table", [{"rotary": normal(4, 4)}, {"position_vectors": normal(2, 7, 4)}])
def test_bad_offsets(offsets, message, table):
    with pytest.raises(bytemill.InvalidArgument, match=message):
        load(attention(4, 1, **table)).run({"qkv": normal(6, 12), "offsets": ints(*offsets)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heads": 0}, "there are 0 heads"),
        ({"heads": 4}, "qkv is"),
        ({"heads": 2, "position_bias": normal(2, 4)}, "position_bias is"),
        ({"heads": 2, "position_bias": normal(1, 3)}, "position_bias is"),
        ({"heads": 2, "rotary": normal(5, 3)}, "rotary is"),
        ({"heads": 1, "rotary": normal(5, 4)}, "rotary is"),
        ({"heads": 2, "position_vectors": normal(2, 4, 6)}, "position_vectors is"),
        ({"heads": 2, "position_vectors": normal(2, 5, 3)}, "position_vectors is"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(bytemill.UnsupportedModel, match=message):
        load(attention(6, **options))


def with_prefix(window=-1, causal=1, width=32):
    """Four heads of 8, with two of keys and values."""
    attributes = f"heads=4, key_heads=2, scale=0.3, window={window}, causal={causal}"
    node = f'y = bytemill.attention<{attributes}>(qkv, offsets, "", rotary, "", prefix, shared)'
    inputs = f"float[T,64] qkv, int64[S] offsets, float[P,{width}] prefix, int64[N] shared"
    angles = normal(600, 4, scale=3)
    return model_of(f"({inputs}) => (float[] y) {{ {node} }}", rotary=np.hstack([np.cos(angles), np.sin(angles)]))


@pytest.mark.parametrize("precision", ["float32", "int16"])
@pytest.mark.parametrize("window", [-1, 21])
def test_a_sequence_that_starts_with_a_prefix_gets_the_bits_that_it_would_get_whole(precision, window):
    shared, lengths = ints(530, 0, 7, 505, 3, 64), [5, 9, 110, 30, 0, 1]
    start, qkv, offsets = normal(530, 64), normal(sum(lengths), 64), np.cumsum([0, *lengths])
    feeds = {"qkv": qkv, "offsets": offsets, "prefix": start[:, 32:], "shared": shared}
    y, model = (
        run_everywhere(with_prefix(window), feeds, precision=precision)["y"],
        load(with_prefix(window), precision=precision),
    )
    for count, own, found in zip(shared, np.split(qkv, offsets[1:-1]), np.split(y, offsets[1:-1]), strict=True):
        whole = np.vstack([start[:count], own])
        alone = model.run({"qkv": whole, "offsets": ints(0, len(whole)), "prefix": start[:0, 32:], "shared": ints(0)})
        assert_same_bits({"y": found}, {"y": alone["y"][count:]})


@pytest.mark.parametrize(
    ("shared", "options", "message"),
    [
        ([600], {}, "shares 600 tokens; the prefix has 599"),
        ([-1], {}, "shares -1 tokens"),
        ([599], {}, "has 601 tokens; attention takes at most 600"),
        ([1, 1], {}, "a number for each sequence"),
        ([1], {"causal": 0}, "the attention causal"),
        ([1], {"width": 31}, r"it must be \[tokens, 32\]"),
    ],
)
def test_a_bad_prefix(shared, options, message):
    feeds = {"qkv": normal(2, 64), "offsets": ints(0, 2), "prefix": normal(599, 32), "shared": ints(*shared)}
    with pytest.raises(bytemill.Error, match=message):
        load(with_prefix(**options)).run(feeds)
