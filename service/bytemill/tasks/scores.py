"""From a network's outputs to scores, ranks and unit vectors, with the same bits on every CPU.

NumPy's `exp` and `sum` give other bits with other instruction sets, so only exactly rounded operations are used.
"""

import math
import sys

import numpy as np

from bytemill.errors import BadField
from bytemill.inputs.description import Activation, Scoring
from bytemill.tensors import Array

_LN_2 = 0.6931471805599453
_TAYLOR_SERIES = [1 / math.factorial(power) for power in range(10, -1, -1)]
_LOWEST_EXPONENT = -200.0  # its exponential is zero in float32


def sigmoid(logits: Array) -> Array:
    """A probability for each logit by itself."""
    small = _exp(-np.abs(logits.astype(np.float64)))
    return np.asarray(np.where(logits < 0, small, 1) / (1 + small), np.float32)


def softmax(logits: Array) -> Array:
    """Probabilities that add up to 1 along the last axis."""
    wide = logits.astype(np.float64)
    with np.errstate(invalid="ignore"):
        weights = _exp(wide - wide.max(axis=-1, keepdims=True))
    return np.asarray(weights / np.cumsum(weights, axis=-1)[..., -1:], np.float32)


def scores_of(logits: Array, scoring: Scoring, activation: Activation | None = None) -> Array:
    """For `[inputs, classes]`. A single class is by default a yes or no, as each class of a multi-label model is."""
    match (
        activation or scoring.activation or ("sigmoid" if scoring.multi_label or logits.shape[-1] == 1 else "softmax")
    ):
        case "sigmoid":
            return sigmoid(logits)
        case "softmax":
            return softmax(logits)
        case "tanh":
            small = _exp(-2 * np.abs(logits.astype(np.float64)))
            return np.asarray(np.copysign((1 - small) / (1 + small), logits), np.float32)
    return logits


def best_first(logits: Array, count: int | None = None) -> Array:
    """The indices of the `count` largest along the last axis. Equal values keep their order, and NaN comes last.

    Ranks come from the logits, because large ones all round to a probability of 1.
    """
    return np.argsort(-logits, axis=-1, kind="stable")[..., : min(count or sys.maxsize, sys.maxsize)]


def dot_products(first: Array, second: Array) -> Array:
    """Along the last axis, in float64. A running sum has one order."""
    return np.cumsum(first.astype(np.float64) * second, axis=-1)[..., -1]


def check_dimensions(dimensions: int, width: int) -> None:
    if not 1 <= dimensions <= width:
        raise BadField("dimensions", f"dimensions is {dimensions}; it must be 1 to the embedding's width, {width}")


def shortened(vectors: Array, dimensions: int | None, *, normalize: bool) -> Array:
    """The first values of each vector, which may then be given unit length."""
    vectors = vectors[:, :dimensions]
    if not normalize:
        return np.ascontiguousarray(vectors, np.float32)
    return np.asarray(vectors / np.maximum(np.sqrt(dot_products(vectors, vectors))[:, None], 1e-12), np.float32)


def _exp(x: Array) -> Array:
    """For `x` of at most 0."""
    x = np.maximum(x, _LOWEST_EXPONENT)
    halvings = np.rint(np.fmax(x, _LOWEST_EXPONENT) / _LN_2)  # fmax, since a NaN has no integer
    return np.asarray(np.ldexp(np.polyval(_TAYLOR_SERIES, x - halvings * _LN_2), halvings.astype(np.int32)))
