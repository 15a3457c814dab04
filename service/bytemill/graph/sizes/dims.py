"""Sizes that are not known until a request arrives, as formulas over the inputs' free axes.

Exporters compute shapes with ordinary nodes (Shape, Gather, Concat). Running those on `Dim`s at
load leaves no shape arithmetic in the graph, and shows which tensors always have equal shapes.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, cast

from bytemill.binding.sizes import larger, smaller, square_root, to_float16, to_float32
from bytemill.errors import InvalidArgument, UnsupportedModel

MAX_FORMULA_LENGTH = 8000
MAX_FORMULA_DEPTH = 100  # formulas are walked by recursion


@dataclass(frozen=True, eq=False)
class Term:
    """A function of sizes from `FUNCTIONS` or, without arguments, the free axis of that name."""

    name: str
    arguments: tuple[Size, ...] = ()

    @cached_property
    def text(self) -> str:
        if not self.arguments:
            return self.name
        return f"{self.name}({','.join(map(repr, self.arguments))})"


@dataclass(frozen=True, eq=False, repr=False)
class Dim:
    """`factor * product(terms) + offset`. Two Dims that compare equal are equal in every request."""

    terms: tuple[Term, ...]
    factor: int = 1
    offset: int = 0

    def __post_init__(self) -> None:
        if len(self.text) > MAX_FORMULA_LENGTH or self.depth > MAX_FORMULA_DEPTH:
            raise UnsupportedModel("its shape arithmetic is too deeply nested")

    @cached_property
    def text(self) -> str:
        return f"{self.factor}*{'*'.join(term.text for term in self.terms)}{self.offset:+}"

    @cached_property
    def depth(self) -> int:
        return 1 + max((x.depth for term in self.terms for x in term.arguments if isinstance(x, Dim)), default=0)

    def __repr__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __add__(self, other: Size) -> Size:
        if isinstance(other, int):
            return Dim(self.terms, self.factor, self.offset + other)
        if _names(self.terms) == _names(other.terms):
            return _linear(self.terms, self.factor + other.factor, self.offset + other.offset)
        return formula("sum", self, other)

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            return _linear(self.terms, self.factor * other, self.offset * other)
        left, right = self.as_product(), other.as_product()
        return _linear(left.terms + right.terms, left.factor * right.factor, 0)

    def __sub__(self, other: Size) -> Size:
        return self + other * -1

    def __rsub__(self, other: int) -> Size:
        return self * -1 + other

    def __floordiv__(self, divisor: int) -> Size:
        whole, rest = divmod(self.offset, divisor)
        if self.factor % divisor == 0:
            return Dim(self.terms, self.factor // divisor, whole)
        return formula("floor_quotient", Dim(self.terms, self.factor, rest), divisor) + whole

    __radd__ = __add__
    __rmul__ = __mul__

    def as_product(self) -> Dim:
        """The same size, written without an offset."""
        if not self.offset:
            return self
        return Dim((Term("sum", (Dim(self.terms, self.factor), self.offset)),))


Size = int | Dim
Sizes = tuple[Size, ...]


def _names(terms: Iterable[Term]) -> Counter[str]:
    return Counter(term.text for term in terms)


def _linear(terms: Iterable[Term], factor: int, offset: int) -> Size:
    ordered = tuple(sorted(terms, key=lambda term: term.text))
    return Dim(ordered, factor, offset) if ordered and factor else factor + offset


def free_axis(number: int) -> Dim:
    return Dim((Term(f"axis{number}_"),))


def found_size(number: int) -> Dim:
    """A size that is known only once a part of the graph has run. `decisions.py` has the details."""
    return Dim((Term(f"found{number}_"),))


def found_names(size: Size) -> list[str]:
    """The names of the found sizes in a formula."""
    return re.findall(r"found\d+_", size.text) if isinstance(size, Dim) else []


def depends_on(size: object, axis: Dim) -> bool:
    return isinstance(size, Dim) and axis.terms[0].name in size.text


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def quotient(dividend: Size, divisor: Size) -> Size:
    """Divide, rounding toward zero as ONNX does, and cancel common terms where that is exact."""
    exact = exact_quotient(dividend, divisor)
    return formula("quotient", dividend, divisor) if exact is None else exact


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """The quotient, if the formulas alone show that there is no remainder."""
    if divisor == 1:
        return dividend
    if isinstance(dividend, Dim) and divisor != 0:
        top = dividend.as_product()
        bottom = divisor.as_product() if isinstance(divisor, Dim) else None
        factor = bottom.factor if bottom else divisor
        cancelled = _names(bottom.terms if bottom else ())
        if isinstance(factor, int) and top.factor % factor == 0 and cancelled <= _names(top.terms):
            by_text = {term.text: term for term in top.terms}
            left = (_names(top.terms) - cancelled).elements()
            return _linear((by_text[text] for text in left), top.factor // factor, 0)
    return None


def broadcast(left: Size, right: Size) -> Size:
    if left == right or right == 1:
        return left
    if left == 1:
        return right
    if isinstance(left, int) != isinstance(right, int):
        return left if isinstance(left, int) else right
    if isinstance(left, int):
        return formula("broadcast", left, right)
    # One form for any order and repetition, so that tensors which have met the same sizes have equal shapes.
    sizes = _broadcast_parts(left) | _broadcast_parts(right)
    kept = sorted((size for size in sizes if _prefix_asked(size) not in sizes), key=repr)
    return reduce(partial(formula, "broadcast"), kept)


def _broadcast_parts(size: Size) -> set[Size]:
    match size:
        case Dim((Term("broadcast", arguments),), 1, 0):
            return set().union(*map(_broadcast_parts, arguments))
    return {size}


def _prefix_asked(size: Size) -> Size | None:
    """n, if the size is the length of `table[:n]`, as of a text's positions. Broadcast with n, it gives n or fails."""
    match size:
        case Dim((Term("slice_length", (int(length), 0, asked, 1)),), 1, 0) if length > 1:
            return asked
    return None


def may_equal(left: Size, right: Size) -> bool:
    """False only if the sizes differ for certain. The rest is checked again for each request."""
    return isinstance(left, Dim) or isinstance(right, Dim) or left == right


def show(sizes: Iterable[Size]) -> str:
    return f"[{', '.join('?' if isinstance(size, Dim) else str(size) for size in sizes)}]"


def known(sizes: Sequence[Size]) -> tuple[int, ...]:
    """Sizes that must be numbers by now."""
    if Dim in map(type, sizes):
        raise InvalidArgument(f"the sizes {show(sizes)} must not depend on the request")
    return cast("tuple[int, ...]", tuple(sizes))


def broadcast_shapes(*shapes: Sizes) -> Sizes:
    first, *others = [shape for shape in shapes if shape] or [()]
    if others.count(first) == len(others):
        return first
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    try:
        return tuple(reduce(broadcast, sizes) for sizes in zip(*padded, strict=True))
    except InvalidArgument:
        listed = " and ".join(map(show, shapes))
        raise InvalidArgument(f"the shapes {listed} do not broadcast") from None


def _broadcast_numbers(left: int, right: int) -> int:
    if left != right and 1 not in (left, right):
        raise InvalidArgument(f"axes of {left} and {right} do not broadcast")
    return right if left == 1 else left


def slice_positions(size: int, start: int, stop: int, step: int) -> tuple[int, int]:
    """The first position and the length of `range(size)[start:stop:step]`, by arithmetic that can be traced."""
    low, high, direction = (0, size, 1) if step > 0 else (-1, size - 1, -1)
    first, end = (larger(bound + size, low) if bound < 0 else smaller(bound, high) for bound in (start, stop))
    return first, larger((end - first - direction) // step + 1, 0)


def _ratio(dividend: float, divisor: float) -> float:
    return dividend / divisor if divisor else dividend * math.copysign(math.inf, divisor)


def _rounded(rounding: Callable[[float], float], function: Callable[..., float]) -> Callable[..., float]:
    """A double has over twice the digits of a float32, so rounding its result gives just what float32 would."""
    return lambda *arguments: rounding(function(*arguments))


_ROUNDINGS: dict[str, Callable[[float], float]] = {
    "float16": to_float16,
    "float32": to_float32,
    "float64": lambda a: a * 1.0,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "value": lambda a: a,  # marks a number from a tensor, which unlike a size may be negative
    "sum": lambda a, b: a + b,
    "difference": lambda a, b: a - b,
    "product": lambda a, b: a * b,
    "ratio": _ratio,
    "quotient": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "floor_quotient": lambda a, b: a // b,
    "remainder": lambda a, b: a % b,
    "max": lambda a, b: larger(a, b) if b == b else b,
    "min": lambda a, b: smaller(a, b) if b == b else b,  # NaN wins, on either side
    "floor": lambda a: math.floor(a) if -math.inf < a < math.inf else a,
    "ceil": lambda a: math.ceil(a) if -math.inf < a < math.inf else a,
    "truncate": math.trunc,
    "sqrt": lambda a: square_root(a) if a >= 0 else math.nan,
    "truncated_remainder": lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1),
    "magnitude": abs,
    "nearest": lambda a: round(a) if -math.inf < a < math.inf else a,
    "equal": lambda a, b: a == b,
    "less": lambda a, b: a < b,
    "less_equal": lambda a, b: a <= b,
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "where": lambda condition, a, b: a if condition else b,
    "broadcast": _broadcast_numbers,
    "slice_length": lambda *arguments: slice_positions(*arguments)[1],
}
# "float32" converts a number to that type, and "float32_sum" adds two in it. The other functions never round.
FUNCTIONS |= _ROUNDINGS | {
    f"{dtype}_{name}": _rounded(rounding, FUNCTIONS[name])
    for dtype, rounding in _ROUNDINGS.items()
    for name in ("sum", "difference", "product", "ratio", "remainder", "sqrt")
}


def formula(function: str, *arguments: Size) -> Size:
    """`function(*arguments)`: a number now if every argument is one, otherwise a Dim."""
    if any(isinstance(argument, Dim) for argument in arguments):
        return Dim((Term(function, arguments),))
    try:
        result: int = FUNCTIONS[function](*arguments)
    except InvalidArgument:
        raise
    except (ArithmeticError, ValueError) as error:
        raise InvalidArgument(f"the size {function}{arguments} is undefined") from error
    return result


def substitute(size: Size, axes: Mapping[str, Size]) -> Size:
    """Put in the size of each free axis that `axes` names."""
    if not isinstance(size, Dim):
        return size
    return product(_substitute_term(term, axes) for term in size.terms) * size.factor + size.offset


def _substitute_term(term: Term, axes: Mapping[str, Size]) -> Size:
    if not term.arguments:
        return axes[term.name] if term.name in axes else Dim((term,))
    if term.name == "where":  # the side that is not taken may be undefined
        condition, yes, no = substitute(term.arguments[0], axes), *term.arguments[1:]
        if not isinstance(condition, Dim):
            return substitute(yes if condition else no, axes)
        return formula("where", condition, substitute(yes, axes), substitute(no, axes))
    arguments = [substitute(argument, axes) for argument in term.arguments]
    if term.name == "broadcast":
        return broadcast(*arguments)
    return formula(term.name, *arguments)
