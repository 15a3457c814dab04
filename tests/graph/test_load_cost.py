"""Small files that would make a rewrite or a pattern repeat its work without end."""

import tracemalloc

import numpy as np
import onnx
import pytest

import bytemill
from tests.graph.onnx_files import assert_agrees, load, model_of, normal

WIDE = 2**15
DYNAMIC = (
    "q, s, z = DynamicQuantizeLinear(x) i = MatMulInteger(q, w, z) f = Cast<to=1>(i) k = Mul(s, one) t0 = Mul(f, k)"
)


def chain(step, count, name="t"):
    """`step` makes the tensor {y} from {x}."""
    return " ".join(step.format(x=f"{name}{i}", y=f"{name}{i + 1}") for i in range(count))


@pytest.mark.parametrize(
    ("first", "step", "w"),
    [
        ("t0 = MatMul(x, w)", "{y} = Mul({x}, minus)", normal(WIDE, 8)),
        ("t0 = MatMul(x, w)", "{y} = MatMul({x}, swap)", normal(WIDE, 8)),
        (DYNAMIC, "{y} = Mul({x}, minus)", np.ones((1, 8 * WIDE), np.int8)),
        ("t0 = MatMul(x, w)", "n{x} = LpNormalization({x}) {y} = Add(n{x}, minus)", normal(1, 2 * WIDE)),
    ],
    ids=["factors", "products", "dynamic factors", "norms"],
)
def test_a_chain_of_small_steps_does_not_copy_large_weights_for_each(first, step, w):
    constants = {"one": np.float32(1), "minus": np.float32(-1), "swap": np.eye(8, dtype=np.float32)[::-1]}
    steps = chain(step, 201)
    model = model_of(f"(float[N,{len(w)}] x) => (float[] t201) {{ {first} {steps} }}", w=w, **constants)
    load(model_of("(float[N] x) => (float[] y) { y = Neg(x) }"))  # so that imports are not counted
    tracemalloc.start()
    try:
        load(model)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 64 * 2**20
    assert_agrees(model, {"x": normal(2, len(w))}, tolerance=1e-4)


def test_a_tensor_may_be_quantized_by_the_range_of_one_that_is_made_alike():
    twins = " ".join(f"{name}0 = Neg(x) " + chain("{y} = Neg({x})", 600, name) for name in "ab")
    text = f"""(float[N,4] x) => (float[] y) {{ {twins}
        unused, s, z = DynamicQuantizeLinear(a600) q = QuantizeLinear(b600, s, z)
        i = MatMulInteger(q, w, z) f = Cast<to=1>(i) k = Mul(s, half) y = Mul(f, k) }}"""
    w = np.arange(-6, 6, dtype=np.int8).reshape(4, 3)
    assert_agrees(model_of(text, w=w, half=np.float32(0.5)), {"x": normal(2, 4)})


def test_a_wide_loop_with_many_readers_is_not_searched_for_each():
    model = model_of("(float[2] x) => (float[] y0) { }")
    model.graph.node.append(onnx.helper.make_node("Loop", ["x"] * 9000, ["list"]))
    model.graph.node.extend(onnx.helper.make_node("ConcatFromSequence", ["list"], [f"y{i}"]) for i in range(3000))
    with pytest.raises(bytemill.UnsupportedModel, match="Loop"):
        load(model)
