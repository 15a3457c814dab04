"""Elementwise ops on sizes that depend on the request. Each step rounds as its ONNX type does."""

from collections.abc import Callable

from bytemill.graph.ir.nodes import DType
from bytemill.graph.primitives.functions import FUNCTIONS
from bytemill.graph.sizes import functions
from bytemill.graph.sizes.dims import Dim, Size, formula, quotient
from bytemill.graph.sizes.signs import never_negative


def cast(size: Size, source: DType, to: DType) -> Size:
    if to.kind == "b":
        return formula("equal", formula("equal", size, 0), False)
    if to.kind == "f":
        return size if source.kind == "f" and source.itemsize <= to.itemsize else formula(to.name, size)
    return _wrapped(formula("truncate", size) if source.kind == "f" else size, to)


def apply(function: str, dtype: DType, *sizes: Size) -> Size:
    """One of the `FUNCTIONS` that has `on_sizes`, for operands of `dtype`."""
    definition = FUNCTIONS[function]
    assert definition.on_sizes
    if dtype.kind == "f":
        rounded = f"{dtype.name}_{definition.on_sizes}"
        return formula(rounded if rounded in functions.FUNCTIONS else definition.on_sizes, *sizes)
    rule = _INTEGER_RULES.get(function)
    result = rule(*sizes) if rule else formula(definition.on_sizes, *sizes)
    return result if definition.compares else _wrapped(result, dtype)


def _wrapped(size: Size, dtype: DType) -> Size:
    """Int32 is taken to hold any size. TensorFlow's exports keep all shapes in it, and a formula for its overflow
    would hide which of their tensors have equal shapes."""
    if dtype.kind != "i" or dtype.itemsize >= 4:
        return size
    half = 1 << (8 * dtype.itemsize - 1)
    return formula("remainder", size + half, 2 * half) - half


def _equal(left: Size, right: Size) -> Size:
    # Exporters compare a shape with -1 to find the axes that Expand should keep.
    if right == -1 and never_negative(left):
        return False
    return formula("equal", left, right)


def _less(left: Size, right: Size) -> Size:
    """Exporters test whether a size is negative, to count it from the end."""
    return False if right == 0 and never_negative(left) else formula("less", left, right)


# On integers these keep a size in the form `factor * terms + offset`, in which equal sizes can be seen to be equal.
_INTEGER_RULES: dict[str, Callable[..., Size]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": quotient,
    "equal": _equal,
    "less": _less,
    "where": lambda c, a, b: formula("where", c, a, b) if isinstance(c, Dim) else a if c else b,
}
