"""Sequences of tensors within a model."""

import numpy as np
import pytest

import bytemill
from tests.graph.onnx_files import assert_agrees, ints, load, model_of, normal

WEIGHTS = {"zero": np.int64(0), "last": np.int64(-1), "two": np.int64(2), "parts": ints(4, 0, 1)}


def model_with(body):
    return model_of(f"(float[N,5,2] x) => (float[] y) {{ {body} }}", **WEIGHTS)


@pytest.mark.parametrize(
    "body",
    [
        "s = SplitToSequence<axis=1, keepdims=0>(x)  y = SequenceAt(s, two)",
        "s = SplitToSequence<axis=1>(x, two)  y = SequenceAt(s, last)",
        "s = SplitToSequence<axis=-2>(x, parts)  t = SequenceErase(s, zero)  y = ConcatFromSequence<axis=1>(t)",
        "s = SplitToSequence<axis=1>(x)  t = SequenceErase(s)  y = ConcatFromSequence<axis=-1, new_axis=1>(t)",
        "e = SequenceEmpty()  r = Relu(x)  s = SequenceInsert(e, x)  t = SequenceInsert(s, r, last)  u = Identity(t) "
        "y = ConcatFromSequence<axis=2>(u)",
        "s = SequenceConstruct(x, x)  n = SequenceLength(s)  f = Cast<to=1>(n)  y = Mul(x, f)",
        "o = Optional(x)  h = OptionalHasElement(o)  v = OptionalGetElement(o)  r = Neg(v)  y = Where(h, r, x)",
    ],
)
def test_a_sequence_of_known_length(body):
    assert assert_agrees(model_with(body), {"x": normal(3, 5, 2)}).batching == "rows"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = SequenceConstruct(x)", "must be a tensor"),
        ("s = SequenceConstruct(x)  y = Shape(s)", "input 0 is a sequence"),
        ("s = SequenceConstruct(x)  y = SequenceAt(s, two)", "no position 2"),
        ("y = SequenceAt(x, zero)", "must be a sequence"),
        ("s = SplitToSequence(x)  t = SequenceErase(s)  y = SequenceAt(t, zero)", "must not depend on the request"),
    ],
)
def test_refusals(body, words):
    with pytest.raises(bytemill.UnsupportedModel, match=words):
        load(model_with(body))
