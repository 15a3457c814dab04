"""Sizes that are not known until a request arrives, as formulas over the inputs' free axes.

Exporters compute shapes with ordinary nodes (Shape, Gather, Concat). Running those on `Dim`s at
load leaves no shape arithmetic in the graph, and shows which tensors always have equal shapes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from hashlib import blake2b
from operator import attrgetter
from typing import cast

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.sizes.functions import FUNCTIONS

MAX_FORMULA_DEPTH = 4000
MAX_FORMULA_WIDTH = 100  # the factors of one product, and the free or found sizes in one formula


class _Formula:
    """Formulas share their parts, so what is asked of a whole one is worked out from its parts when it is made.

    Two are equal if their `key` is, which is short however large they are. `names` has the free and found sizes.
    """

    key: str
    names: tuple[str, ...]
    depth: int

    def _summarize(self, key: str, parts: Sequence[_Formula]) -> None:
        names = parts[0].names if len(parts) == 1 else tuple({name for part in parts for name in part.names})
        depth = max(part.depth for part in parts) + isinstance(self, Term)
        if depth > MAX_FORMULA_DEPTH or max(len(parts), len(names)) > MAX_FORMULA_WIDTH:
            raise UnsupportedModel("its shape arithmetic is too deeply nested")
        vars(self).update(key=key, names=names, depth=depth)

    def __repr__(self) -> str:
        return self.key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Formula) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


@dataclass(frozen=True, eq=False, repr=False)
class Term(_Formula):
    """A function of sizes from `FUNCTIONS` or, without arguments, the free axis of that name."""

    name: str
    arguments: tuple[Size, ...] = ()

    def __post_init__(self) -> None:
        if self.arguments:
            digest = blake2b(repr(self.arguments).encode(), digest_size=16).hexdigest()
            self._summarize(f"{self.name}({digest})", [x for x in self.arguments if isinstance(x, Dim)])
        else:
            vars(self).update(key=self.name, names=(self.name,), depth=0)


@dataclass(frozen=True, eq=False, repr=False)
class Dim(_Formula):
    """`factor * product(terms) + offset`. Two Dims that compare equal are equal in every request."""

    terms: tuple[Term, ...]
    factor: int = 1
    offset: int = 0

    def __post_init__(self) -> None:
        self._summarize(f"{self.factor}*{'*'.join(term.key for term in self.terms)}{self.offset:+}", self.terms)

    def __add__(self, other: Size) -> Size:
        if isinstance(other, int):
            return Dim(self.terms, self.factor, self.offset + other)
        if self.terms == other.terms:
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


def _linear(terms: Iterable[Term], factor: int, offset: int) -> Size:
    ordered = tuple(sorted(terms, key=repr))
    return Dim(ordered, factor, offset) if ordered and factor else factor + offset


def free_axis(number: int) -> Dim:
    return Dim((Term(f"axis{number}"),))


def found_size(number: int) -> Dim:
    """A size that is known only once a part of the graph has run. `onnx/decisions.py` has the details."""
    return Dim((Term(f"found{number}"),))


def found_names(size: Size) -> list[str]:
    """The names of the found sizes in a formula."""
    return [name for name in size.names if name.startswith("found")] if isinstance(size, Dim) else []


def depends_on(size: object, axis: Dim) -> bool:
    return isinstance(size, Dim) and any(name in size.names for name in axis.names)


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
        terms, cancelled = Counter(top.terms), Counter(bottom.terms if bottom else ())
        if isinstance(factor, int) and top.factor % factor == 0 and cancelled <= terms:
            return _linear((terms - cancelled).elements(), top.factor // factor, 0)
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
    sizes = broadcast_parts(left) | broadcast_parts(right)
    kept = sorted((size for size in sizes if _prefix_asked(size) not in sizes), key=repr)
    return reduce(partial(formula, "broadcast"), kept)


def broadcast_parts(size: Size) -> set[Size]:
    """The sizes that were broadcast to give this one."""
    parts = set()
    while arguments := arguments_of(size, "broadcast"):
        size, last = arguments
        parts.add(last)
    return parts | {size}


def arguments_of(size: Size, *functions: str) -> Sizes:
    """If the size is just one of these functions, its arguments. Otherwise there are none."""
    match size:
        case Dim((Term(name, arguments),), 1, 0) if name in functions:
            return arguments
    return ()


def _prefix_asked(size: Size) -> Size | None:
    """n, if the size is the length of `table[:n]`, as of a text's positions. Broadcast with n, it gives n or fails."""
    match arguments_of(size, "slice_length"):
        case int(length), 0, asked, 1 if length > 1:
            return asked
    return None


def may_equal(left: Size, right: Size) -> bool:
    """False only if the sizes differ for certain. The rest is checked again for each request."""
    return isinstance(left, Dim) or isinstance(right, Dim) or left == right


def may_match(left: Sequence[Size], right: Sequence[Size]) -> bool:
    """The same for two shapes."""
    return len(left) == len(right) and all(map(may_equal, left, right))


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


def in_order(
    sizes: Iterable[Size], done: Container[Term], needed: Callable[[Term], Sizes] = attrgetter("arguments")
) -> Iterator[Term]:
    """The terms in these formulas that are not `done`, each after its own parts. The caller adds each to `done`.

    This is the way to walk formulas: they are too deep for recursion, and written out in full they grow exponentially.
    """

    def missing(sizes: Iterable[Size]) -> list[Term]:
        return [term for size in sizes if isinstance(size, Dim) for term in size.terms if term not in done]

    pending = missing(sizes)
    while pending:
        if parts := missing(needed(pending[-1])):
            pending += parts
        elif (term := pending.pop()) not in done:
            yield term


class Substitution:
    """Puts in the size of each free axis that `axes` names. A part that formulas share is computed once."""

    def __init__(self, axes: Mapping[str, Size]) -> None:
        self._values: dict[Term, Size] = {Term(name): size for name, size in axes.items()}

    def __call__(self, size: Size) -> Size:
        for term in in_order([size], self._values, self._needed):
            arguments = list(map(self._value, self._needed(term)))
            if not arguments:
                self._values[term] = Dim((term,))
            elif len(arguments) < len(term.arguments):
                self._values[term] = arguments[-1]
            elif term.name == "broadcast":
                self._values[term] = broadcast(*arguments)
            else:
                self._values[term] = formula(term.name, *arguments)
        return self._value(size)

    def _value(self, size: Size) -> Size:
        if not isinstance(size, Dim):
            return size
        return product(map(self._values.__getitem__, size.terms)) * size.factor + size.offset

    def _needed(self, term: Term) -> Sizes:
        """Of a choice, the condition and then only the side that is taken, since the other may be undefined."""
        if term.name != "where":
            return term.arguments
        condition, yes, no = term.arguments
        if isinstance(condition, Dim) and not all(part in self._values for part in condition.terms):
            return (condition,)
        outcome = self._value(condition)
        return term.arguments if isinstance(outcome, Dim) else (condition, yes if outcome else no)
