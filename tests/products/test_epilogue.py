"""Every kernel ends with the same epilogue, which has the bits of the separate steps."""

import numpy as np
import pytest

from bytemill.binding.packed import BlockWeights, Weights
from bytemill.binding.product_forms import ACTIVATIONS, Epilogue, Int8Rows
from bytemill.binding.window import Window
from tests.layers.harness import assert_same_bits

from .harness import run_everywhere
from .test_int16 import normal

F = np.float32
SQUARE = Window((3, 3), (1, 1), (1, 1, 1, 1), (1, 1))
BYTES = np.random.default_rng(0).integers(0, 256, (43, 320), np.uint8)
KERNELS = {
    "float32": ("float32", normal(43, 20), (9, 20), {}),
    "one row": ("float16", normal(150, 20).astype(np.float16), (1, 20), {}),
    "narrow": ("float32", normal(3, 70), (9, 70), {"may_split_sums": True}),
    "int16": ("int16", normal(43, 1100), (9, 1100), {}),
    "int8": ("int8_by_row", Weights(BYTES.view(np.int8), normal(43) / 99), (9, 320), {"rows": Int8Rows(32)}),
    "blocks": (
        "blocks",
        BlockWeights(BYTES, normal(43, 20), normal(43, 20), depth=640, bits=4, block=32),
        (9, 640),
        {},
    ),
    "grouped": ("float32", normal(44, 4, 3, 3), (1, 3, 5, 44), {"window": SQUARE, "groups": 11}),
    "depthwise": ("float32", normal(21, 1, 3, 3), (1, 3, 10, 21), {"window": SQUARE, "groups": 21}),
    "winograd": ("int16", normal(21, 16, 3, 3), (1, 5, 9, 16), {"window": SQUARE, "patch": 4}),
}


def activated(y, activation):
    """By an identity product, whose sums are exact."""
    one = Epilogue(activation=activation)
    return run_everywhere("float32", np.ones((1, 1), F), None, y.reshape(-1, 1), epilogue=one).reshape(y.shape)


@pytest.mark.parametrize(("format", "weights", "shape", "options"), KERNELS.values(), ids=KERNELS)
def test_the_addend_the_clamp_and_the_activation(format, weights, shape, options):
    x, bias = normal(*shape), normal(weights.shape[0])
    sums = run_everywhere(format, weights, bias, x, **options)
    addend = normal(*sums.shape)
    for activation, place in zip((None, *ACTIVATIONS), ("last", "after_bias") * 3, strict=False):
        epilogue = Epilogue(place, 0.75, (-2.0, 3.0), activation)
        expected = activated((sums if place == "last" else sums + F(0.75) * addend).clip(-2, 3), activation)
        expected = expected + F(0.75) * addend if place == "last" else expected
        assert_same_bits(run_everywhere(format, weights, bias, x, addend, epilogue=epilogue, **options), expected)
