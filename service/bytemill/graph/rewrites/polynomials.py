"""Arithmetic nodes as polynomials, which are equal however an exporter has ordered and bracketed the operations.

With the symbols x and erf, both `(x * 0.5) * (erf + 1)` and `x * (1 + erf) / 2` become 0.5 x + 0.5 erf x.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from bytemill.graph.builders.folding import is_constant, value_of
from bytemill.graph.ir.nodes import FLOAT32, Node
from bytemill.graph.primitives.along_axes import Reduce
from bytemill.graph.primitives.elementwise import Function
from bytemill.graph.primitives.movement import Expand, Reshape
from bytemill.graph.rewrites.matching import function_of
from bytemill.graph.sizes.dims import Sizes, known
from bytemill.tensors import Array

# A term is the sorted names of its factors. A coefficient is a number, or an array that broadcasts to x.
Monomial = tuple[str, ...]
Polynomial = Mapping[Monomial, Array]

_MOST_TERMS, _MOST_FACTORS, _DEEPEST, _LARGEST_CONSTANT = 6, 4, 14, 2**16
_MOST_OPERANDS = 12
_ARITHMETIC = ("add", "sub", "mul", "div")


def symbol(name: str) -> Polynomial:
    return {(name,): np.ones(())}


def is_arithmetic(node: Node) -> bool:
    return isinstance(node.op, Reshape | Expand) or function_of(node) in _ARITHMETIC


def operands_behind(node: Node) -> Iterator[Node]:
    """The node, and what it is computed from by arithmetic or clamping, nearest first."""
    found = [node]
    for one in found:
        yield one
        if is_arithmetic(one) or function_of(one) == "at_least":
            found += [x for x in dict.fromkeys(one.inputs) if x not in found and not is_constant(x)]
            del found[_MOST_OPERANDS:]


def has_form(polynomial: Polynomial | None, wanted: Mapping[Monomial, float], tolerance: float) -> bool:
    if not polynomial or polynomial.keys() != wanted.keys():
        return False
    return all(not polynomial[term].ndim and abs(polynomial[term] / wanted[term] - 1) < tolerance for term in wanted)


def is_variance(polynomial: Polynomial | None) -> bool:
    """Whether it is a positive multiple of the mean square less the squared mean."""
    factor = float((polynomial or {}).get(("mean of x x",), np.zeros(())).flat[0])
    return factor > 0 and has_form(polynomial, {("mean of x x",): factor, ("mean of x",) * 2: -factor}, 1e-6)


class Expansion:
    """Writes nodes as polynomials in the tensor `x` and in the `symbols` that the caller gives other nodes.

    With an `axis`, the mean of x along it is the symbol "mean of x", that of its square "mean of x x", and so on.
    Dividing by the symbol "root" is multiplying by the symbol "1/root".
    """

    def __init__(self, x: Node, axis: int | None = None) -> None:
        self.x, self.axis = x, axis
        self.symbols: dict[Node, Polynomial | None] = {x: symbol("x")}
        self._reduced: Sizes = tuple(1 if index == axis else size for index, size in enumerate(x.shape))

    def of(self, node: Node, depth: int = 0) -> Polynomial | None:
        if node not in self.symbols:
            result = self._expand(node, depth + 1) if depth < _DEEPEST and node.dtype == FLOAT32 else None
            fits = result and len(result) <= _MOST_TERMS and max(map(len, result)) <= _MOST_FACTORS
            self.symbols[node] = result if fits else None
        return self.symbols[node]

    def _expand(self, node: Node, depth: int) -> Polynomial | None:
        if is_constant(node):
            if (
                not 0 < math.prod(known(node.shape)) <= _LARGEST_CONSTANT
                or not np.isfinite(values := value_of(node)).all()
            ):
                return None
            return {(): np.asarray(values.flat[0] if values.min() == values.max() else values, np.float64)}
        if not isinstance(node.op, Function | Reshape | Expand | Reduce):
            return None
        parts = []
        for x in node.inputs:
            if not (part := self.of(x, depth)) or not self._lines_up(x, part, node):
                return None
            parts.append(part)
        if len({value.shape for part in parts for value in part.values() if value.ndim}) > 1:
            return None  # a row and a column would make a coefficient as large as x
        match node.op, parts:
            case Reshape() | Expand(), [a]:
                return a
            case Reduce("mean" | "sum" as kind, axes), [a] if axes == (self.axis,):
                return self._reduce(kind, a) if node.inputs[0].shape == self.x.shape else None
            case Function("add" | "sub" as name), [a, b]:
                return _sum([*a.items(), *((term, value if name == "add" else -value) for term, value in b.items())])
            case Function("mul"), [a, b]:
                return _product(a, b)
            case Function("div"), [a, b] if list(b) in ([()], [("root",)]):
                return _product(a, {("1/root",) * len(term): 1 / value for term, value in b.items()})
            case Function("at_least"), [a, b] if is_variance(a) and b.keys() == {()} and not b[()].any():
                return a  # the clamp only undoes rounding
        return None

    def _lines_up(self, operand: Node, polynomial: Polynomial, node: Node) -> bool:
        """Whether each element of the node reads the element of the operand that stands for the same place in x."""
        if polynomial.keys() == {()}:
            is_shaped_for_x = (
                node.shape in (self.x.shape, self._reduced) and is_constant(operand) and isinstance(node.op, Function)
            )
            return is_shaped_for_x or not polynomial[()].ndim
        if isinstance(node.op, Reshape | Reduce) or operand.shape == node.shape:
            return True
        return operand.shape == self._reduced and node.shape == self.x.shape

    def _reduce(self, kind: str, polynomial: Polynomial) -> Polynomial | None:
        assert self.axis is not None
        count = 1 if kind == "mean" else self.x.shape[self.axis]
        if not isinstance(count, int) or any(value.ndim for value in polynomial.values()):
            return None

        def averaged(term: Monomial) -> Monomial:
            powers = [name for name in term if name == "x"]
            return (*(name for name in term if name != "x"), *([" ".join(["mean of", *powers])] if powers else []))

        return _sum([(averaged(term), value * count) for term, value in polynomial.items()])


def _sum(terms: list[tuple[Monomial, Array]]) -> Polynomial:
    total: dict[Monomial, Array] = {}
    for factors, value in terms:
        term = tuple(sorted(factors))
        total[term] = np.asarray(total[term] + value if term in total else value)
    return {term: value for term, value in total.items() if value.any()}


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    return _sum([(left + right, a[left] * b[right]) for left in a for right in b])
