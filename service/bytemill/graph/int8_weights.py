"""Quantizes a matrix for a product with int8 rows. Only exactly rounded steps in a fixed order are used, so the
result is the same on every CPU.
"""

import numpy as np

from bytemill.binding.product_forms import ROTATIONS
from bytemill.tensors import Array

# Any int8 weights give exact sums. Within these two limits, CPUs without VNNI get them about twice as fast, for a third
# of a bit of precision. native/gemm/bytes/bytes.h says why.
_LARGEST_PAIR = 127.0  # of two neighbours added; rounding can raise it to the kernel's limit of 128
_LONGEST_EIGHT = 140.0  # the length of the 8 weights that share a 16-bit sum

_BLOCK_ELEMENTS = 2**16  # quantized at a time, to stay in cache


def quantize(matrix: Array) -> tuple[Array, Array, int]:
    """The int8 values of an [outputs, depth] matrix, each output's scale, and the rotation for its inputs."""
    outputs, depth = matrix.shape
    rotation = next(size for size in ROTATIONS if depth % size == 0)
    values, scales = np.empty(matrix.shape, np.int8), np.empty(outputs, np.float32)
    step = max(1, _BLOCK_ELEMENTS // depth)
    for first in range(0, outputs, step):
        rows = slice(first, first + step)
        columns = _rotated(np.array(matrix[rows].T, np.float32, order="C"), rotation)
        scales[rows] = _scales(columns)
        values[rows] = np.rint(columns / scales[rows]).T
    return values, scales, rotation


def _rotated(columns: Array, rotation: int) -> Array:
    """The Hadamard transform along axis 0, divided by its size: applied twice, it multiplies by that size."""
    for distance in (1 << power for power in range(rotation.bit_length() - 1)):
        pairs = columns.reshape(-1, 2, distance, columns.shape[1])
        pairs[:, 0], pairs[:, 1] = pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]
    return columns / np.float32(rotation)


def _scales(columns: Array) -> Array:
    """For each column, the smallest step that keeps its weights within int8 and within the two limits."""
    padded = np.pad(columns, ((0, -len(columns) % 16), (0, 0)))
    groups = padded.reshape(-1, 4, 2, 2, columns.shape[1])  # group, step, 16-bit sum, neighbour, column
    squares = sum(groups[:, step, :, neighbour].astype(np.float64) ** 2 for step in range(4) for neighbour in range(2))
    needs = [
        np.abs(columns).max(axis=0) / 127,
        np.abs(padded[0::2] + padded[1::2]).max(axis=0) / _LARGEST_PAIR,
        np.sqrt(np.max(squares, axis=(0, 1))) / _LONGEST_EIGHT,
    ]
    scales: Array = np.maximum(np.max(needs, axis=0), np.finfo(np.float32).tiny)
    return scales
