"""Shorthand for reducing and searching tensors of any dtype, with kernels that take only three."""

import functools
from collections.abc import Iterable

import numpy as np

from bytemill.graph.builders import build
from bytemill.graph.builders.folding import make
from bytemill.graph.ir.nodes import FLOAT32, INT64, DType, Measured, Node
from bytemill.graph.primitives.along_axes import REDUCED_TYPES, Reduce, Reduction, Top
from bytemill.graph.sizes.dims import known

_ORDERING = ("max", "min")
_ON_SIZES = {"sum": "add", "product": "mul", "max": "at_least", "min": "at_most"}


def widen(x: Node, kind: Reduction) -> Node:
    """`x` in one of the `REDUCED_TYPES`, such that `narrow` of the reduction is the right result."""
    if x.dtype in REDUCED_TYPES:
        return x
    if kind in _ORDERING and x.dtype.itemsize <= 2:
        return build.cast(x, FLOAT32)
    wide = build.cast(x, INT64)
    return build.apply("xor", wide, -(2**63)) if kind in _ORDERING and x.dtype == np.uint64 else wide


def narrow(y: Node, kind: Reduction, dtype: DType) -> Node:
    if y.dtype == dtype or kind not in _ORDERING:
        return build.cast(y, dtype)
    if dtype == np.uint64:
        return build.cast(build.apply("xor", y, -(2**63)), dtype)
    # The result for no elements is an end of the wide type's range, and must become the same end of this one's.
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return build.cast(build.apply("at_least", y, low) if kind == "max" else build.apply("at_most", y, high), dtype)


def reduce(kind: Reduction, x: Node, axes: Iterable[int]) -> Node:
    """Reduce `axes` to size 1."""
    axes = sorted(axis for axis in axes if x.shape[axis] != 1)
    if not axes:
        return x
    if isinstance(x.op, Measured) and x.rank == 1 and x.dtype.kind != "b" and kind in _ON_SIZES:
        sizes = (build.slice_axis(x, 0, at, at + 1) for at in range(*known(x.shape)))
        return functools.reduce(lambda a, b: build.apply(_ON_SIZES[kind], a, b), sizes)
    y = widen(x, kind)
    runs = neighbouring_runs(x, axes)
    if kind == "mean" and x.dtype.kind != "f" and len(runs) > 1:  # a mean of means would be rounded twice
        total = reduce("sum", y, axes)
        return build.cast(build.apply("div", total, build.element_count(x, axes)), x.dtype)
    for run in reversed(runs):
        y = make(Reduce(kind, run), y)
    return narrow(y, kind, x.dtype)


def neighbouring_runs(x: Node, axes: Iterable[int]) -> list[tuple[int, ...]]:
    """Axes in order, grouped so that each group lies together in memory."""
    runs: list[tuple[int, ...]] = []
    for axis in axes:
        continues = runs and all(size == 1 for size in x.shape[runs[-1][-1] + 1 : axis])
        runs.append((*runs.pop(), axis) if continues else (axis,))
    return runs


def place_of_extreme(x: Node, axis: int, largest: bool, prefers_last: bool = False) -> Node:
    """ArgMax or ArgMin, with the axis kept. A NaN wins in both, as it does in NumPy and PyTorch."""
    return make(Top(axis, 1, largest, prefers_last, nan_wins=True), widen(x, "max"))
