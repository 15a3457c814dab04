"""What a product takes, and what it does with its sums. The graph and the public layers describe theirs alike."""

import math
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from bytemill._native import lib

Activation = Literal["gelu", "gelu_tanh", "silu", "hard_swish"]
"""Each is also an elementwise function of that name, and a `bm_activation`."""
ACTIVATIONS: tuple[Activation, ...] = get_args(Activation)

Clamp = tuple[float, float]
UNCLAMPED: Clamp = (-math.inf, math.inf)
RELU: Clamp = (0.0, math.inf)

MAX_ROW_DEPTH: int = lib.BM_MAX_DYNAMIC_DEPTH
ROTATIONS = (128, 64, 32, 16, 1)


@dataclass(frozen=True)
class Quantization:
    """How one tensor's integers stand for real numbers."""

    dtype: np.dtype[Any]
    scale: float = 1.0
    zero_point: int = 0


REAL = Quantization(np.dtype(np.float32))


@dataclass(frozen=True)
class Int8Rows:
    """A float32 input that is quantized as it runs, after a Hadamard transform of each block of `rotation` elements.

    Each row gets a scale and a zero point of its own; docs/stored-format.md has the formula. With `as_one_tensor` all
    rows share them, as in ONNX's DynamicQuantizeLinear, and only then may the weights have zero points.
    """

    rotation: int = 1
    as_one_tensor: bool = False


@dataclass(frozen=True)
class Int16Rows:
    """A float32 input whose rows are rounded to 16 bits as it runs, each by its own length. So are the weights."""


@dataclass(frozen=True)
class Joined:
    """An input that is never stored, because the product reads its parts where they are. These stand for it:

    - one tensor for each range, which is the first channel taken from it and their count;
    - then, if there is a `clamp`, a scale and a shift for each channel, which come before that clamp.
    """

    ranges: tuple[tuple[int, int], ...]
    clamp: Clamp | None = None


@dataclass(frozen=True)
class Epilogue:
    """What follows the sums: the bias, the clamp and then the activation. `addend` says where a second input is added.

    Only calibrated int8 has the last three fields, and it has no activation. It adds its second input after the bias
    and `clamp_before_sum`. That input and the result are float32 unless they have a quantization.
    """

    addend: Literal["before_bias", "after_bias", "last"] | None = None
    addend_factor: float = 1.0
    clamp: Clamp = UNCLAMPED
    activation: Activation | None = None
    clamp_before_sum: Clamp = UNCLAMPED
    residual: Quantization | None = None
    output: Quantization | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return (self.output or REAL).dtype
