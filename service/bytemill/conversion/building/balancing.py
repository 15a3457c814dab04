"""Evens out the channels of an int8 product's input, as SmoothQuant does.

A few channels of a decoder are thousands of times the rest, and rounding errors grow with the length of a row times
that of the weights. Multiplying a channel by some factor, and dividing its weights by it, leaves the product as it is.
The two lengths multiply to the least when each channel is as large as its weights.

The factors go into the file, so every sum here has one order, on any CPU.
"""

import numpy as np

from bytemill.tensors import Array

# Of the mean size, added to each. A channel that the samples leave quiet may be loud in other texts.
_FLOOR = 0.2


def channel_sizes(rows: Array) -> Array:
    """The length of each column. Each token is rounded by its own scale, so each row counts alike, however long."""
    squares = np.square(rows, dtype=np.float64)
    return np.sqrt(_total(squares / np.maximum(_total(squares.T), 1e-60)[:, None]))


def balancing_factors(input_sizes: Array, matrix: Array) -> Array:
    """What to multiply each channel of the input by, and to divide its column of the [outputs, depth] matrix by."""
    weight_sizes = np.sqrt(sum(np.square(row, dtype=np.float64) for row in matrix))
    weights, inputs = (sizes / max(_total(sizes) / len(sizes), 1e-30) + _FLOOR for sizes in (weight_sizes, input_sizes))
    factors: Array = np.sqrt(weights / inputs).astype(np.float32)
    return factors


def _total(values: Array) -> Array:
    """Along axis 0, from first to last."""
    total: Array = np.add.accumulate(values)[-1]
    return total
