"""Nodes of the domain com.microsoft, each as its type, inputs and attributes."""

import numpy as np

from tests.encoders.nodes import int32, integers
from tests.graph.onnx_files import ints, normal
from tests.vision.checks import Live, floats

X, SKIP = Live(normal(2, 5, 12)), Live(normal(2, 5, 12, seed=1))
GAIN, BIAS = normal(12, seed=2), normal(12, seed=3)
QKV = [X, normal(12, 36, scale=0.3), normal(36)]
HEADS = {"num_heads": 3}
MASK = Live(int32([1, 1, 1, 1, 1], [1, 0, 1, 0, 0]))
KEYS, VALUES = Live(normal(2, 7, 12)), Live(normal(2, 7, 6))
PAST = [Live(normal(2, 3, 4, 4, seed=seed)) for seed in range(2)]
IDS = [Live(int32([3, 0, 8, 1, 1], [2, 2, 7, 0, 0])), Live(int32([0, 0, 1, 1, 1], [0, 1, 0, 0, 0]))]
TABLES = [normal(9, 12), normal(6, 12), normal(2, 12), GAIN, BIAS]
ANGLES = [normal(9, 2), normal(9, 2, seed=1)]
IMAGE = [Live(normal(2, 3, 5, 5)), normal(4, 3, 3, 3), normal(4)]
BYTES, SCALE = Live(integers(np.uint8, 2, 5, 12)), np.float32(0.01)
# Without VNNI, ONNX Runtime saturates on weights of all 8 bits.
WEIGHTS, SCALES = integers(np.int8, 12, 36, bits=7), np.abs(normal(36, scale=0.01))
NBITS = {"K": 12, "N": 5, "block_size": 16}

CASES = [
    ("Gelu", [X], {}),
    ("BiasGelu", [X, BIAS], {}),
    ("FastGelu", [X], {}),
    ("FastGelu", [X, BIAS], {}),
    ("QuickGelu", [X], {}),
    ("QuickGelu", [X], {"alpha": 1.0}),
    ("SimplifiedLayerNormalization", [X, GAIN], {"epsilon": 0.1, "outputs": 2}),
    ("SkipLayerNormalization", [X, SKIP, GAIN], {"epsilon": 1e-5}),
    ("SkipLayerNormalization", [X, Live(normal(5, 12)), GAIN, BIAS, normal(12)], {"epsilon": 0.1}),
    ("SkipSimplifiedLayerNormalization", [X, SKIP, GAIN, BIAS], {"epsilon": 0.1}),
    ("EmbedLayerNormalization", [*IDS, *TABLES, MASK], {"outputs": 3, "epsilon": 0.1}),
    ("EmbedLayerNormalization", [IDS[0], None, *TABLES[:2], None, GAIN, BIAS, None, IDS[1]], {"outputs": 2}),
    (
        "QEmbedLayerNormalization",
        [
            *IDS,
            *(integers(np.uint8, *x.shape) for x in TABLES),
            MASK,
            *floats(1, 2, 3, 4, 5) / 99,
            *np.uint8([9, 99, 128, 7, 70]),
        ],
        {"outputs": 2},
    ),
    ("Attention", QKV, HEADS),
    ("Attention", [*QKV, Live(int32(5, 2))], {"scale": 0.3, **HEADS}),
    ("Attention", [*QKV, Live(int32(5, 4, 0, 2))], HEADS),
    ("Attention", [*QKV, MASK, None, Live(normal(1, 3, 5, 5))], {"mask_filter_value": -3.0, **HEADS}),
    ("Attention", [*QKV, Live(integers(np.uint8, 2, 5, 5, bits=2).astype(np.int32).clip(0, 1))], HEADS),
    ("Attention", [*QKV, MASK], {"unidirectional": 1, **HEADS}),
    ("Attention", [*QKV, None, Live(normal(2, 2, 3, 4, 4))], {"unidirectional": 1, "outputs": 2, **HEADS}),
    ("Attention", QKV, {"qkv_hidden_sizes": [9, 9, 18], **HEADS}),
    (
        "QAttention",
        [BYTES, WEIGHTS, QKV[2], SCALE, SCALES, Live(int32(5, 2)), np.uint8(120), np.zeros(36, np.int8)],
        HEADS,
    ),
    (
        "QAttention",
        [BYTES, integers(np.uint8, 12, 36), QKV[2], Live(SCALE), SCALE / 4, MASK, Live(np.uint8(120)), np.uint8(131)],
        HEADS,
    ),
    ("MultiHeadAttention", [X, KEYS, VALUES], HEADS),
    ("MultiHeadAttention", [X, KEYS, VALUES, normal(30), Live(int32(7, 3)), Live(normal(2, 1, 5, 7))], HEADS),
    ("MultiHeadAttention", [X, SKIP, X, None, MASK], {"unidirectional": 1, "scale": 0.2, **HEADS}),
    ("MultiHeadAttention", [X, *PAST, normal(36)], HEADS),
    ("MultiHeadAttention", [X, SKIP, X, normal(36), None, None, *PAST], {"outputs": 3, "unidirectional": 1, **HEADS}),
    ("RotaryEmbedding", [X, Live(ints(3)), *ANGLES], {}),
    ("RotaryEmbedding", [Live(normal(2, 3, 5, 4)), Live(IDS[0].values.astype(np.int64)), *ANGLES], {"interleaved": 1}),
    ("RotaryEmbedding", [X, ints(0), *ANGLES], {"num_heads": 2, "rotary_embedding_dim": 4}),
    ("DynamicQuantizeMatMul", [X, WEIGHTS, SCALES], {}),
    ("DynamicQuantizeMatMul", [X, integers(np.uint8, 12, 36), SCALE, np.uint8(100), QKV[2]], {}),
    ("DynamicQuantizeMatMul", [X, Live(WEIGHTS), Live(SCALES), Live(integers(np.int8, 36, bits=4))], {}),
    ("MatMulIntegerToFloat", [BYTES, WEIGHTS, SCALE, SCALES, np.uint8(7), None, QKV[2]], {}),
    (
        "MatMulIntegerToFloat",
        [BYTES, Live(integers(np.uint8, 2, 12, 3)), Live(SCALE), SCALE, Live(np.uint8(7)), np.uint8(200)],
        {},
    ),
    ("MatMulNBits", [X, integers(np.uint8, 5, 1, 8), normal(5)], NBITS),
    ("MatMulNBits", [X, integers(np.uint8, 5, 1, 8), normal(5, 1), normal(5, 1) + 8, None, normal(5, seed=1)], NBITS),
    ("FusedConv", IMAGE, {"activation": "Relu", "pads": [1, 1, 1, 1], "strides": [2, 1]}),
    ("FusedConv", [*IMAGE, Live(normal(2, 4, 3, 3))], {"activation": "Clip", "activation_params": [-1.0, 6.0]}),
    ("FusedConv", IMAGE, {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]}),
    ("FusedConv", IMAGE[:2], {"activation": "LeakyRelu", "activation_params": [0.3]}),
    (
        "FusedGemm",
        [Live(normal(3, 4)), normal(5, 4), normal(5)],
        {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.2},
    ),
    ("FusedMatMul", [X, KEYS], {"transB": 1, "alpha": 0.5}),
    ("FusedMatMul", [Live(normal(5, 2, 3)), X], {"transBatchA": 1, "transA": 1}),
]
