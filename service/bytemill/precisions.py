"""The precisions that a model can run in."""

import math
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from bytemill.errors import InvalidArgument
from bytemill.tensors import Array

Precision = Literal["int8", "int16", "float16", "float32"]
PRECISIONS: tuple[str, ...] = get_args(Precision)

NARROWING_KEY = "bytemill.narrowing"
"""The entry of a converted file that says what its float products become when it is loaded: int8 or int16."""


def check_precision(precision: object) -> None:
    if precision is not None and precision not in PRECISIONS:
        raise InvalidArgument(f"precision is {precision!r:.40}; it must be one of {', '.join(PRECISIONS)}")


def can_narrow(own: str, precision: str) -> bool:
    """Whether a model whose precision is `own` can be given another. Integers stay, and nothing is widened."""
    return own.startswith("float") and PRECISIONS.index(precision) < PRECISIONS.index(own)


def check_can_narrow(own: str, precision: str) -> None:
    if precision != own and not can_narrow(own, precision):
        raise InvalidArgument(
            f"the model is already {own}; for {precision}, start from the model that it was made from"
        )


def halved(values: Array) -> Array:
    """As float16, unless a value is too large for that."""
    fits = max(values.max(), -values.min()) <= np.finfo(np.float16).max
    return values.astype(np.float16, copy=False) if fits else values


def are_weights(dtype: object, shape: Sequence[int]) -> bool:
    """Whether a constant is worth halving. A smaller one is more likely a part of the architecture than learned."""
    return dtype == np.float32 and len(shape) > 1 and math.prod(shape) >= 64
