"""The operators that ONNX Runtime's optimizer and quantizer leave in files, against ONNX Runtime."""

import numpy as np
import pytest

import bytemill
from tests.encoders.microsoft_cases import CASES, HEADS, IMAGE, NBITS, QKV, X
from tests.encoders.nodes import int32, integers, microsoft
from tests.graph.onnx_files import actions, assert_agrees, load, model_of, normal
from tests.vision.checks import Live, by_onnxruntime, check
from tests.vision.test_damaged_nodes import damaged_runs

NAMES = [case[0] for case in CASES]


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), CASES, ids=NAMES)
def test_with_live_and_with_frozen_inputs(op_type, inputs, attributes):
    model, feeds = microsoft(op_type, *inputs, **attributes)
    expected = by_onnxruntime(model, feeds)
    check(model, feeds, expected, everywhere="Attention" in op_type)
    frozen = [x.values if isinstance(x, Live) else x for x in inputs]
    check(*microsoft(op_type, *frozen, **attributes), expected, everywhere=False)


def test_a_damaged_node_runs_or_is_refused(tmp_path):
    assert 0 < sum(damaged_runs(microsoft, *case, tmp_path, seeds=10) for case in CASES) < 10 * len(CASES)


def test_an_optimized_layer_is_a_few_steps_and_its_requests_merge():
    text = """(float[N,T,12] x, int32[N] lengths) => (float[] y) {
        a = com.microsoft.Attention<num_heads=3>(x, qkv, qkv_bias, lengths)  p = MatMul(a, w)
        n, , , sum = com.microsoft.SkipLayerNormalization(p, x, v, v, v)  y = Add(n, sum) }"""
    model = model_of(text, qkv=QKV[1], qkv_bias=QKV[2], w=normal(12, 12), v=normal(12))
    requests = [{"x": normal(2, length, 12), "lengths": int32(length, 2)} for length in (5, 19)]
    loaded = assert_agrees(model, *requests)
    steps = [step for step in actions(loaded) if not step.startswith("map")]
    assert steps == ["matmul from 12", "iota", "attention + mask", "matmul from 12 + residual", "layer norm"]
    assert loaded.batching == "rows"


def test_packed_queries_keys_and_values():
    """ONNX Runtime takes these only on a GPU, so the reference is its answer for the separate tensors."""
    packed = normal(2, 5, 3, 3, 4)
    q, k, v = (Live(packed[:, :, :, index].reshape(2, 5, 12)) for index in range(3))
    expected = by_onnxruntime(*microsoft("MultiHeadAttention", q, k, v, **HEADS))
    for inputs in ([Live(packed)], [q, Live(packed[:, :, :, 1:].copy())]):
        check(*microsoft("MultiHeadAttention", *inputs, **HEADS), expected, everywhere=False)


@pytest.mark.parametrize(("bits", "block", "depth", "outputs"), [(4, 32, 300, 70), (8, 16, 40, 129), (2, 512, 700, 3)])
def test_weights_of_a_few_bits_stay_small(bits, block, depth, outputs):
    blocks, x = -(-depth // block), normal(2, 7, depth)
    weights, zero_points = (
        integers(np.uint8, outputs, blocks * block, bits=bits),
        integers(np.uint8, outputs, 8 * blocks, bits=bits),
    )

    def packed(values):
        return (values.reshape(outputs, -1, 8 // bits) << np.arange(0, 8, bits)).sum(2).astype(np.uint8)

    scales = normal(outputs, blocks)
    real = (weights.reshape(outputs, blocks, block).astype(float) - zero_points[:, :blocks, None]) * scales[..., None]
    expected = (x @ real.reshape(outputs, -1)[:, :depth].T).astype(np.float32)
    inputs = (
        Live(x),
        packed(weights).reshape(outputs, blocks, -1),
        scales,
        packed(zero_points)[:, : -(-blocks * bits // 8)],
    )
    model, feeds = microsoft("MatMulNBits", *inputs, K=depth, N=outputs, bits=bits, block_size=block)
    check(model, feeds, [expected])
    if bits == 4:
        check(model, feeds, everywhere=False)
        assert load(model).packed_bytes < 2 * depth * outputs


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("Attention", QKV, {"num_heads": 5}, "5 heads"),
        ("Attention", QKV, {"do_rotary": 1, **HEADS}, "do_rotary is not supported"),
        ("Attention", QKV, {"qkv_hidden_sizes": [9, 9, 9], **HEADS}, "cannot split"),
        ("Attention", [*QKV, Live(int32([1, 1, 1]))], HEADS, "do not broadcast"),
        ("MultiHeadAttention", [X, X], HEADS, "must hold 3"),
        ("MatMulNBits", [X, integers(np.uint8, 5, 1, 4), normal(5)], NBITS, r"B is uint8 \[5, 1, 4\]"),
        ("MatMulNBits", [X, integers(np.uint8, 5, 1, 6), normal(5)], {"bits": 3, **NBITS}, "must be 2, 4 or 8"),
        ("FusedConv", IMAGE, {"activation": "Loop"}, "activation is 'Loop'; it must be one of"),
    ],
)
def test_refusals(op_type, inputs, attributes, message):
    with pytest.raises(bytemill.UnsupportedModel, match=message):
        load(microsoft(op_type, *inputs, **attributes)[0])
