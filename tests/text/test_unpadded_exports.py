"""Exports run many texts end to end where that can be proved right, and otherwise one at a time."""

import numpy as np
import pytest

import bytemill
from tests.graph.onnx_files import actions, ints, normal
from tests.text.test_exports import by_onnxruntime, exported
from tests.text.tiny import converted, cosines, edit_json

TEXTS = ["a cat", "", "the dog sat on a mat in the rain, and the cat sat on the dog", "a cat", "rain on a mat"]
WIDTH = 32
WEIGHTS = {
    **{name: np.int64(value) for name, value in {"i0": 0, "i1": 1, "i2": 2, "i6": 6, "back": -1}.items()},
    **{name: np.float32(value) for name, value in {"f0": 0, "f1": 1, "lowest": -3.4e38, "none": -np.inf}.items()},
    **{f"w{name}": normal(WIDTH, WIDTH, seed=seed, scale=0.3) for seed, name in enumerate("qkv")},
    "zero": ints(0),
    "two": ints(2),
    "middle": ints(1, 2),
    "heads": ints(0, 0, 4, 8),
    "joined": ints(0, 0, WIDTH),
    "places": normal(600, WIDTH),
    "numbers": np.arange(600)[None],
    "buckets": normal(13, 4),
    "rates": normal(1, 8, 1),
    "gain": normal(WIDTH),
    "qkv": normal(WIDTH, 3 * WIDTH, scale=0.3),
    "thirds": normal(3 * WIDTH),
}
# `row` and `column` are [1, tokens] and [tokens, 1].
START = """e = Gather(word_table, input_ids)  shape = Shape(input_ids)  length = Gather(shape, i1)
    count = Shape<start=1>(input_ids)  range = Range(i0, length, i1)
    row = Unsqueeze(range, zero)  column = Unsqueeze(range, one)  ahead = Sub(row, column)
    wide = Unsqueeze(attention_mask, middle)  real = Cast<to=9>(wide)  ones = Cast<to=1>(wide)"""
PLAIN = "h = Identity(e)"
ADDED = "gaps = Sub(f1, ones)  bias = Mul(gaps, lowest)  z = Add(scores, bias)"


def layer(embed=PLAIN, mask=ADDED, turn="q = Identity(q4)", end="out = Identity(y)"):
    return f"""{START} {embed}
    q2 = MatMul(h, wq)  q3 = Reshape(q2, heads)  q4 = Transpose<perm=[0,2,1,3]>(q3) {turn}
    k2 = MatMul(h, wk)  k3 = Reshape(k2, heads)  k = Transpose<perm=[0,2,3,1]>(k3)
    v2 = MatMul(h, wv)  v3 = Reshape(v2, heads)  v = Transpose<perm=[0,2,1,3]>(v3)
    scores = MatMul(q, k) {mask} weights = Softmax(z)  o = MatMul(weights, v)
    o2 = Transpose<perm=[0,2,1,3]>(o)  o3 = Reshape(o2, joined)  o4 = MatMul(o3, w)  o5 = Add(o4, h)
    y = LayerNormalization(o5, gain)  {end}"""


def placed(positions):
    return layer(f"{positions}  at = Gather(places, ids)  h = Add(e, at)")


def hidden_unless(condition, fill="none"):
    return layer(mask=f"{condition}  both = And(kept, real)  bias = Where(both, f0, {fill})  z = Add(scores, bias)")


PROVEN = {
    "BERT": placed("ids = Slice(numbers, zero, count, one)"),
    "positions from a range": placed("ids = Add(row, i2)"),
    "RoBERTa": placed(
        "pad = Equal(input_ids, i1)  word = Not(pad)  step = Cast<to=7>(word)  sum = CumSum(step, i1)"
        "  ids = Mul(sum, step)"
    ),
    "DistilBERT": layer(mask="z = Where(real, scores, lowest)"),
    "a mild fill": layer(mask="z = Where(real, scores, low)"),
    "causal": hidden_unless("kept = LessOrEqual(row, column)"),
    "a window": hidden_unless("far = Abs(ahead)  kept = LessOrEqual(far, i2)", "lowest"),
    "a mild causal window": hidden_unless(
        "past = LessOrEqual(row, column)  edge = Sub(column, i2)  near = Greater(row, edge)  kept = And(past, near)",
        "low",
    ),
    "MPNet": layer(
        mask="least = Neg(i6)  cut = Clip(ahead, least, i6)  bucket = Add(cut, i6)  by_head = Gather(buckets, bucket)"
        "  bias = Transpose<perm=[2,0,1]>(by_head)  z = Add(scores, bias)"
    ),
    "rotary": layer(
        turn="f = Cast<to=1>(row)  f3 = Unsqueeze(f, one)  angles = MatMul(rates, f3)"
        "  by_token = Transpose<perm=[0,2,1]>(angles)  cos = Cos(by_token)  q = Mul(q4, cos)"
    ),
    "its own mean": layer(
        end="m3 = Unsqueeze(attention_mask, two)  to = Shape(y)  all = Expand(m3, to)  f = Cast<to=1>(all)"
        "  kept = Mul(y, f)  total = ReduceSum<keepdims=0>(kept, one)  n = ReduceSum<keepdims=0>(f, one)"
        "  sentence_embedding = Div(total, n)"
    ),
    "its first token": layer(end="first = Gather<axis=1>(y, i0)  sentence_embedding = MatMul(first, w)"),
    "its last token": layer(end="sentence_embedding = Gather<axis=1>(y, back)"),
    "ONNX Runtime's operators": """ids = Cast<to=6>(input_ids)  mask = Cast<to=6>(attention_mask)
        h, lengths = com.microsoft.EmbedLayerNormalization(ids, , word_table, places, , gain, gain, mask)
        out = com.microsoft.Attention<num_heads=4>(h, qkv, thirds, lengths)""",
}
UNPROVEN = {
    "a convolution": ("out = Identity(tokens)", "Conv 'export/c'"),
    "unfused attention": (layer(mask="z = Tanh(scores)"), "MatMul 'export/scores'"),
    "a mask made of the ids": (
        layer(mask="i = Unsqueeze(input_ids, middle)  odd = Equal(i, i2)  z = Where(odd, lowest, scores)"),
        "its mask depends on more than the distance",
    ),
    "a softmax over tokens": (layer(end="out = Softmax<axis=1>(y)"), "Softmax 'export/out'"),
    "the length as a number": (layer(end="n = Cast<to=1>(length)  out = Div(y, n)"), "length of the text"),
    "positions from the end": (placed("ids = Sub(length, row)"), "length of the text"),
    "a mean that tokens read": (layer(end="mean = ReduceMax(y, one)  out = Sub(y, mean)"), "Sub 'export/out'"),
    "the second token": (layer(end="sentence_embedding = Gather<axis=1>(y, i1)"), "Gather"),
    "reversed tokens": (
        layer(end="b = Neg(one)  far = Neg(count)  stop = Add(far, b)  r = Slice(y, b, stop, one, b)  out = Add(y, r)"),
        "Slice 'export/r'",
    ),
    "a count for each token": (
        layer(
            end="down = Transpose(attention_mask)  pairs = Mul(down, attention_mask)  each = ReduceSum(pairs, one)"
            "  f = Cast<to=1>(each)  most = ReduceMax(f, zero)  first = Gather<axis=1>(y, i0)"
            "  sentence_embedding = Add(first, most)"
        ),
        "ReduceSum 'export/each'",
    ),
    "a count from the end": (placed("ids = CumSum<reverse=1>(attention_mask, i1)"), "CumSum"),
    "one scale for all tokens": (
        layer(end="u8, step, nought = DynamicQuantizeLinear(y)  out = DequantizeLinear(u8, step, nought)"),
        "DynamicQuantizeLinear",
    ),
}


def checked(tmp_path, body):
    """The model, after comparing each text with ONNX Runtime on that text alone."""
    folder, export = exported(tmp_path, "roberta-masked", body, more=WEIGHTS)
    model = converted(folder, None)
    together = model.run({"text": TEXTS})["embedding"]
    for text, found in zip(TEXTS, together, strict=True):
        wanted = np.atleast_2d(by_onnxruntime(folder, export, text)).mean(0)
        np.testing.assert_allclose(found / np.linalg.norm(found), wanted / np.linalg.norm(wanted), atol=2e-6)
        np.testing.assert_array_equal(found, model.run({"text": [text]})["embedding"][0])
    return model


@pytest.mark.parametrize("name", PROVEN)
def test_texts_of_any_lengths_share_a_run_and_get_the_bits_that_they_get_alone(tmp_path, name):
    model = checked(tmp_path, PROVEN[name])
    assert not model.takes_one_text and not model.remarks


@pytest.mark.parametrize("name", UNPROVEN)
def test_without_a_proof_texts_run_one_at_a_time_and_a_remark_says_why(tmp_path, name):
    body, culprit = UNPROVEN[name]
    model = checked(tmp_path, body)
    assert model.takes_one_text
    assert "texts run one at a time" in model.remarks[-1] and culprit in model.remarks[-1]


@pytest.mark.parametrize("body", [PROVEN["BERT"], "out = Identity(tokens)"], ids=["proven", "unproven"])
def test_the_cache_keeps_the_verdict(tmp_path, body):
    folder, _ = exported(tmp_path, "roberta-masked", body, more=WEIGHTS)
    plain, *cached = converted(folder, None), bytemill.load(folder), bytemill.load(folder)
    assert cached[1].from_cache
    for model in cached:
        assert (model.takes_one_text, model.remarks) == (plain.takes_one_text, plain.remarks)
        np.testing.assert_array_equal(model.run({"text": TEXTS})["embedding"], plain.run({"text": TEXTS})["embedding"])


def test_in_int8_an_export_takes_the_steps_of_a_described_model(tmp_path):
    folder, _ = exported(tmp_path, "bert-embedder", layer(), more=WEIGHTS)
    edit_json(folder / "1_Pooling/config.json", pooling_mode="mean")
    narrow, feeds = converted(folder, "int8"), {"text": TEXTS}
    steps = [step.split(" from ")[0] for step in actions(narrow, feeds) if not step.startswith("map")]
    assert steps[1:4] == ["dynamic matmul", "attention, 4 heads", "dynamic matmul"] and len(steps) == 7
    found = narrow.run(feeds)["embedding"]
    assert cosines(found, converted(folder, "float32").run(feeds)["embedding"]).min() > 0.995
    np.testing.assert_array_equal(found[2:3], narrow.run({"text": TEXTS[2:3]})["embedding"])
