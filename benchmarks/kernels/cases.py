"""The jobs that are raced: a few sizes, turned into seeded tensors and the right answer."""

import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

import bytemill
from bytemill.tensors import Array, Shape
from tests.layers import reference

from ..timing import Contender

Arguments = dict[str, Any]


@dataclass(frozen=True)
class Case(ABC):
    """A layer and one call of it. Tensors are made at first use and live as long as the case."""

    name: str
    unit: ClassVar[str]  # billions of `work` a second

    @property
    @abstractmethod
    def layer_name(self) -> str: ...

    @abstractmethod
    def make_arguments(self, rng: np.random.Generator) -> Arguments: ...

    @abstractmethod
    def make_inputs(self, rng: np.random.Generator) -> tuple[Array, ...]: ...

    @property
    def work(self) -> int:
        return self.inputs[0].nbytes

    @cached_property
    def arguments(self) -> Arguments:
        return self.make_arguments(np.random.default_rng(1))

    @cached_property
    def inputs(self) -> tuple[Array, ...]:
        return self.make_inputs(np.random.default_rng(2))

    @cached_property
    def expected(self) -> Array:
        return np.asarray(getattr(reference, self.layer_name)(**self.arguments)(*self.inputs))

    def layer(self) -> Any:
        return getattr(bytemill, self.layer_name)(**self.arguments)

    def contender(self) -> Contender:
        layer, inputs = self.layer(), self.inputs
        return Contender(lambda: layer(*inputs))

    def is_right(self, y: Array) -> bool:
        """The standard that Bytemill is held to."""
        return np.array_equal(y, self.expected)

    def is_close(self, y: Array) -> bool:
        """The standard that peers are held to: they may round differently."""
        tolerance = 1e-3 if self.expected.dtype == np.float32 else 1
        same_shape = y.shape == self.expected.shape
        return same_shape and np.allclose(y.astype(np.float32), self.expected, 0, tolerance)


def full_range(rng: np.random.Generator, dtype: str, shape: Shape) -> Array:
    return rng.integers(0, 256, shape, np.uint8).view(dtype)


@dataclass(frozen=True)
class ConvCase(Case):
    """An int8 convolution with per-channel scales, padded to keep its size at stride 1."""

    size: Shape
    channels: int
    outputs: int
    kernel: Shape
    _: KW_ONLY
    groups: int = 1
    stride: int = 1
    dilation: int = 1
    batch: int = 1
    input_dtype: str = "uint8"
    weight_zero_point: int = 0
    residual: bool = False

    unit = "Gop/s"
    layer_name = "Conv"

    @property
    def depth(self) -> int:
        return self.channels // self.groups * math.prod(self.kernel)

    @property
    def work(self) -> int:
        return 2 * math.prod(self.output_shape) * self.depth

    @property
    def output_shape(self) -> Shape:
        return (self.batch, *(-(-size // self.stride) for size in self.size), self.outputs)

    @property
    def pads(self) -> list[int]:
        return [size // 2 * self.dilation for size in self.kernel]

    def make_arguments(self, rng: np.random.Generator) -> Arguments:
        shape = (self.outputs, self.channels // self.groups, *self.kernel)
        return {
            "weight": rng.integers(-127, 127, shape, np.int8, endpoint=True),
            "bias": rng.integers(-5000, 5000, self.outputs, np.int32),
            "weight_scale": rng.uniform(1 / 256, 1 / 128, self.outputs).astype(np.float32),
            "weight_zero_point": self.weight_zero_point,
            "input_dtype": self.input_dtype,
            "input_scale": 1 / 32,
            "input_zero_point": 125 if self.input_dtype == "uint8" else -3,
            # Spreads the results over the output's range, with few of them saturated.
            "output_scale": math.sqrt(self.depth) / 32,
            "output_zero_point": 126,
            "strides": [self.stride] * len(self.kernel),
            "pads": self.pads * 2,
            "dilations": [self.dilation] * len(self.kernel),
            "groups": self.groups,
            "post_ops": ["sum", "relu"] if self.residual else [],
        }

    def make_inputs(self, rng: np.random.Generator) -> tuple[Array, ...]:
        x = full_range(rng, self.input_dtype, (self.batch, *self.size, self.channels))
        if self.residual:
            # Small enough that a peer which saturates before adding loses little by it.
            return x, rng.integers(125, 128, self.output_shape, np.uint8)
        return (x,)

    def unsigned_input(self) -> tuple[Array, int]:
        """The same real values as uint8, and their zero point: every peer's fastest form."""
        x, zero_point = self.inputs[0], self.arguments["input_zero_point"]
        return (x, zero_point) if x.dtype == np.uint8 else (x.view(np.uint8) ^ 128, zero_point + 128)


@dataclass(frozen=True)
class GemmCase(Case):
    """float32 rows times float16 weights."""

    rows: int
    depth: int
    columns: int

    unit = "Gflop/s"
    layer_name = "GemmF16"

    @property
    def work(self) -> int:
        return 2 * self.rows * self.depth * self.columns

    def make_arguments(self, rng: np.random.Generator) -> Arguments:
        weight = rng.standard_normal((self.depth, self.columns), np.float32)
        return {"weight": (weight / math.sqrt(self.depth)).astype(np.float16)}

    def make_inputs(self, rng: np.random.Generator) -> tuple[Array, ...]:
        return (rng.standard_normal((self.rows, self.depth), np.float32),)

    @cached_property
    def expected(self) -> Array:
        # The bit-exact reference would take minutes at these sizes.
        return np.asarray(self.inputs[0].astype(np.float64) @ self.arguments["weight"], np.float32)

    def is_right(self, y: Array) -> bool:
        return y.shape == self.expected.shape and np.allclose(y, self.expected, 0, 1e-4)


@dataclass(frozen=True)
class SequenceCase(Case):
    """Sequences of random lengths, pooled to a row each."""

    mode: str
    sequences: int
    mean_length: int
    width: int

    unit = "GB/s"
    layer_name = "SequencePool"

    def make_arguments(self, rng: np.random.Generator) -> Arguments:
        return {"mode": self.mode}

    def make_inputs(self, rng: np.random.Generator) -> tuple[Array, ...]:
        offsets = np.cumsum([0, *rng.integers(1, 2 * self.mean_length, self.sequences)])
        return rng.standard_normal((offsets[-1], self.width), np.float32), offsets

    def row_weights(self) -> Array:
        """What each sequence's sum is multiplied by."""
        power = {"sum": 0.0, "average": -1.0, "sqrt": -0.5}[self.mode]
        return np.asarray(np.diff(self.inputs[1]) ** power, np.float32)


@dataclass(frozen=True)
class PoolCase(Case):
    """Max or average pooling of one square uint8 image."""

    mode: str
    size: int
    channels: int
    kernel: int
    stride: int = 1
    pad: int = 0

    unit = "GB/s"

    @property
    def layer_name(self) -> str:
        return {"max": "MaxPool", "average": "AveragePool"}[self.mode]

    def make_arguments(self, rng: np.random.Generator) -> Arguments:
        window = {"kernel": [self.kernel] * 2, "strides": self.stride, "pads": self.pad}
        return {"input_dtype": "uint8", **window}

    def make_inputs(self, rng: np.random.Generator) -> tuple[Array, ...]:
        return (full_range(rng, "uint8", (1, self.size, self.size, self.channels)),)
