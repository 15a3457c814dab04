"""The table of rotary position embeddings.

The last bit of a library's sine or power depends on the CPU, and a converted file must not. So this uses only
arithmetic that IEEE 754 rounds in one way.
"""

import math
from decimal import Context, Decimal

import numpy as np

from bytemill.tensors import Array

_TAYLOR_TERMS = 16  # within pi of 0, the next is below 1e-19


def rotary_table(positions: int, head_size: int, base: float) -> Array:
    """For each position, the cosines of its `head_size / 2` angles and then their sines."""
    exponents = np.arange(0, head_size, 2, dtype=np.float32) / np.float32(head_size)
    powers = [float(Context(prec=30).power(Decimal(base), Decimal(float(exponent)))) for exponent in exponents]
    # The model was trained on angles that are rounded to float32 at each of these steps.
    angles = np.arange(positions, dtype=np.float32)[:, None] * (np.float32(1) / np.array(powers, np.float32))
    x = angles.astype(np.float64)
    x -= np.rint(x / math.tau) * math.tau
    cosine, sine = np.ones_like(x), np.ones_like(x)
    for n in range(2 * _TAYLOR_TERMS, 0, -2):
        cosine = 1 - cosine * x * x / (n * (n - 1))
        sine = 1 - sine * x * x / (n * (n + 1))
    return np.concatenate([cosine, sine * x], axis=1).astype(np.float32)
