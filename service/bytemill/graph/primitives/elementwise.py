"""Primitives that compute each element alone. Operands have the result's rank, or rank 0."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.dims import Sizes, broadcast, show
from bytemill.graph.nodes import FLOAT16, FLOAT32, DType, Node, Op, Order, Type, check_dtype
from bytemill.tensors import Array


def broadcast_shapes(*shapes: Sizes) -> Sizes:
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    try:
        return tuple(reduce(broadcast, sizes) for sizes in zip(*padded, strict=True))
    except InvalidArgument:
        listed = " and ".join(map(show, shapes))
        raise InvalidArgument(f"the shapes {listed} do not broadcast") from None


def _divide(a: Array, b: Array) -> Array:
    result: Array = a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b
    return result


# What NumPy computes exactly. The exponentials are absent: they always run on our own kernels.
EXACT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "at_least": lambda x, low: np.where(x < low, low, x),
    "at_most": lambda x, high: np.where(x > high, high, x),
    "leaky": lambda x, slope: np.where(x < 0, x * slope, x),
    "nonzero_or": lambda x, other: np.where(x == 0, other, x),
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "mod": np.mod,
    "equal": np.equal,
    "where": np.where,
}
_FOR_SHAPES_ONLY = {"floor", "ceil", "mod", "equal", "where"}
_ARITHMETIC = {"add", "sub", "mul", "div"}
_FOR_INTEGERS_TOO = {*_ARITHMETIC, "at_least", "at_most"}

WIDE_TYPES = tuple(map(np.dtype, ("int64", "uint64", "uint32", "float64")))


def fits_int32(dtype: DType) -> bool:
    return dtype.kind in "iu" and np.can_cast(dtype, np.int32)


@dataclass(frozen=True, eq=False)
class Elementwise(Op):
    def result_dtype(self, inputs: Sequence[Node]) -> DType:
        raise NotImplementedError

    def infer(self, inputs: Sequence[Node]) -> Type:
        return self.result_dtype(inputs), broadcast_shapes(*(node.shape for node in inputs))

    def permuted(self, order: Order) -> Op:
        return self


@dataclass(frozen=True, eq=False)
class Function(Elementwise):
    """One of `EXACT_FUNCTIONS`, or exp, sigmoid or tanh."""

    name: str

    def result_dtype(self, inputs: Sequence[Node]) -> DType:
        operands = inputs[1:] if self.name == "where" else inputs
        if len({node.dtype for node in operands}) > 1:
            listed = " and ".join(node.dtype.name for node in operands)
            raise InvalidArgument(f"its operands are {listed}; they must have one type")
        return np.dtype(bool) if self.name == "equal" else operands[0].dtype

    @property
    def foldable(self) -> bool:
        return self.name in EXACT_FUNCTIONS

    def check_kernel(self, inputs: Sequence[Node]) -> None:
        dtype = inputs[0].dtype
        if self.name in _FOR_SHAPES_ONLY:
            raise UnsupportedModel("it is supported on shapes and constants only")
        if self.name in _ARITHMETIC and dtype in WIDE_TYPES:
            return
        if dtype != FLOAT32 and not (self.name in _FOR_INTEGERS_TOO and fits_int32(dtype)):
            raise UnsupportedModel(f"it is not supported on {dtype} tensors")

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        return np.asarray(EXACT_FUNCTIONS[self.name](*inputs))


@dataclass(frozen=True, eq=False)
class WideArithmetic(Op):
    """A `Function` of two tensors of one shape, and of one of the `WIDE_TYPES`."""

    name: str

    def infer(self, inputs: Sequence[Node]) -> Type:
        return inputs[0].dtype, inputs[0].shape


@dataclass(frozen=True, eq=False)
class Cast(Elementwise):
    to: DType

    def result_dtype(self, inputs: Sequence[Node]) -> DType:
        return self.to

    def check_kernel(self, inputs: Sequence[Node]) -> None:
        pair = (inputs[0].dtype, self.to)
        for dtype in pair:
            check_dtype(dtype)
        # Kernels compute in 32 bits, which must hold all of one side.
        if not any(dtype in (FLOAT16, FLOAT32) or fits_int32(dtype) for dtype in pair) and pair[0].kind != "b":
            raise UnsupportedModel(f"casting a tensor from {pair[0]} to {pair[1]} is not supported")

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        values = inputs[0]
        if values.dtype.kind == "f" and self.to.kind in "iu":
            # Left alone, NaN and values out of range convert differently on each kind of CPU.
            values = np.nan_to_num(values.astype(float)).clip(-(2**62), 2**62).astype(np.int64)
        return values.astype(self.to)


@dataclass(frozen=True, eq=False)
class Quantize(Elementwise):
    """(x, scale, zero point) -> saturate(round(x / scale) + zero point); NaN counts as 0."""

    def result_dtype(self, inputs: Sequence[Node]) -> DType:
        return inputs[2].dtype

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        x, scale, zero_point = inputs
        limits = np.iinfo(zero_point.dtype)
        steps = np.nan_to_num(np.rint(x / scale))
        return np.asarray(np.clip(steps + zero_point, limits.min, limits.max), zero_point.dtype)


@dataclass(frozen=True, eq=False)
class Dequantize(Elementwise):
    """(x, scale, zero point) -> float(x - zero point) * scale."""

    def result_dtype(self, inputs: Sequence[Node]) -> DType:
        return FLOAT32

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        x, scale, zero_point = inputs
        result: Array = (x.astype(np.int32) - zero_point).astype(np.float32) * scale
        return result


@dataclass(frozen=True, eq=False)
class Stage:
    """One op of a `Fused`. `operands` number the fused node's inputs, then the earlier stages."""

    op: Elementwise
    operands: tuple[int, ...]
    dtype: DType


@dataclass(frozen=True, eq=False)
class Fused(Elementwise):
    """Several elementwise ops in one pass over memory."""

    stages: tuple[Stage, ...]

    def result_dtype(self, inputs: Sequence[Node]) -> DType:
        return self.stages[-1].dtype
