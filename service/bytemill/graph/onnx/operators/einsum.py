"""Einsum, as transposes, sums and matrix products. Operands are multiplied from left to right."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from bytemill.errors import InvalidArgument
from bytemill.graph.builders import build
from bytemill.graph.builders.build_reductions import reduce
from bytemill.graph.builders.folding import is_constant, make
from bytemill.graph.ir.nodes import MAX_RANK, Node
from bytemill.graph.onnx.operators.matrices import multiply
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.indexing import Gather
from bytemill.graph.sizes.dims import Size, broadcast_shapes, may_equal, product, show

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")
_ELLIPSIS = "".join(map(str, range(MAX_RANK)))  # its axes are labelled with the last few of these


class _Labelled(NamedTuple):
    """A tensor, with a letter for each axis."""

    x: Node
    labels: str

    @property
    def sizes(self) -> dict[str, Size]:
        return dict(zip(self.labels, self.x.shape, strict=True))

    def ordered(self, labels: str) -> Node:
        return build.transpose(self.x, [self.labels.index(label) for label in labels])


@operator("Einsum")
def einsum(node: OnnxNode) -> Node:
    inputs = [node.input(), *map(node.input, range(1, len(node.inputs)))]
    terms, result = _parse(node.attribute("equation", ""), inputs)
    operands = [_diagonal(_Labelled(x, labels)) for x, labels in zip(inputs, terms, strict=True)]
    sizes: dict[str, Size] = {}
    for label, size in (pair for operand in operands for pair in operand.sizes.items()):
        (sizes[label],) = broadcast_shapes((sizes.get(label, 1),), (size,))
    first, *others = (_at_full_size(operand, sizes) for operand in operands)
    later = Counter(label for other in others for label in other.labels)
    for other in others:
        later -= Counter(other.labels)
        first = _contract(first, other, result + "".join(later))
    first = _summed(first, result)
    return build.reshape(first.ordered(_among(result, first.labels)), [sizes[label] for label in result])


def _parse(equation: str, inputs: Sequence[Node]) -> tuple[list[str], str]:
    """The labels of each input's axes, and those of the result's."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    written = left.split(",")
    if len(written) != len(inputs) or not all(map(_TERM.fullmatch, [*written, right])):
        raise InvalidArgument(f"the equation {equation!r:.100} is not one for {len(inputs)} inputs")
    terms = []
    for term, x in zip(written, inputs, strict=True):
        terms.append(term.replace("...", _ELLIPSIS[MAX_RANK - x.rank + len(term) - 3 :]))
        if len(terms[-1]) != x.rank:
            raise InvalidArgument(f"the term {term!r:.100} does not fit {show(x.shape)}")
    counts = Counter("".join(terms))
    letters = "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
    result = (right if arrow else f"...{letters}").replace("...", _among(_ELLIPSIS, counts))
    if not Counter(result) <= Counter(counts.keys()):
        raise InvalidArgument(f"the result {right!r:.100} must name axes of the inputs, each once")
    return terms, result


def _among(labels: str, allowed: Collection[str]) -> str:
    return "".join(label for label in labels if label in allowed)


def _without(labels: str, unwanted: Collection[str]) -> str:
    return "".join(label for label in labels if label not in unwanted)


def _diagonal(operand: _Labelled) -> _Labelled:
    """Take the diagonal of any two axes with one label."""
    x, labels = operand
    first = next((axis for axis, label in enumerate(labels) if labels.count(label) > 1), None)
    if first is None:
        return operand
    second, size = labels.rindex(labels[first]), x.shape[first]
    if not may_equal(size, x.shape[second]):
        raise InvalidArgument(f"the axes of {show(x.shape)} that are labelled {labels[first]!r} must be equally long")
    rest = [axis for axis in range(x.rank) if axis not in (first, second)]
    flat = build.reshape(build.transpose(x, [*rest, first, second]), [*(x.shape[axis] for axis in rest), size * size])
    places = build.apply("mul", build.iota(size), build.apply("add", build.element_count(x, [first]), 1))
    remaining = "".join(labels[axis] for axis in [*rest, first])
    return _diagonal(_Labelled(make(Gather(len(rest)), flat, places), remaining))


def _at_full_size(operand: _Labelled, sizes: Mapping[str, Size]) -> _Labelled:
    """Without the axes that are broadcast, and with every other as long as it is in the other operands."""
    kept = {label: size for label, size in operand.sizes.items() if size != 1 or sizes[label] == 1}
    x, full = build.reshape(operand.x, list(kept.values())), tuple(sizes[label] for label in kept)
    return _Labelled(x if x.shape == full else build.reshape(build.expand(x, full), full), "".join(kept))


def _summed(operand: _Labelled, needed: str) -> _Labelled:
    """The sum over every axis that is not needed."""
    total = reduce("sum", operand.x, map(operand.labels.index, _without(operand.labels, needed)))
    labels = _among(operand.labels, needed)
    return _Labelled(build.reshape(total, [operand.sizes[label] for label in labels]), labels)


def _contract(a: _Labelled, b: _Labelled, needed: str) -> _Labelled:
    """The product of two operands, summed over what is not needed. Its axes follow `needed` where that is free."""
    a, b = _summed(a, needed + b.labels), _summed(b, needed + a.labels)
    sizes, shared = a.sizes | b.sizes, _among(a.labels, b.labels)
    needed = _among("".join(dict.fromkeys(needed)), sizes)
    batch, depth = _among(needed, shared), _without(shared, needed)
    if not depth:
        spread = (
            build.reshape(x.ordered(_among(needed, x.labels)), [x.sizes.get(label, 1) for label in needed])
            for x in (a, b)
        )
        return _Labelled(build.apply("mul", *spread), needed)

    # Weights go on the right, where they are packed. Otherwise the operand with the result's earlier axes goes left.
    leading = _without(needed, shared)[:1]
    if is_constant(a.x) if is_constant(a.x) != is_constant(b.x) else leading and leading in b.labels:
        a, b = b, a
    rows, columns = (_without(_among(needed, x.labels), shared) for x in (a, b))

    def matrices(x: _Labelled, *groups: str) -> Node:
        return build.reshape(x.ordered("".join(groups)), [product(map(sizes.__getitem__, group)) for group in groups])

    # A product with one matrix takes any leading axes, so the first of them can stay the batch of the request.
    left = matrices(a, *batch, rows, depth) if batch else matrices(a, *rows, depth)
    y = multiply(left, matrices(b, *batch, depth, columns))
    labels = batch + rows + columns
    return _Labelled(build.reshape(y, [sizes[label] for label in labels]), labels)
