"""The two forms that a sequence of tensors has while a file is translated. Neither is left in the graph.

A `Listed` one is just its nodes, so it needs a length that is known at load. A `Packed` one is three ordinary tensors,
and may have any length.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.build_reductions import reduce
from bytemill.graph.builders.folding import constant, make
from bytemill.graph.ir.nodes import INT64, SEQUENCE, DType, Intermediate, MixesRows, Node, Type
from bytemill.graph.onnx.operators.onnx_node import OnnxNode
from bytemill.graph.primitives.indexing import Gather
from bytemill.graph.primitives.movement import Concat
from bytemill.graph.sizes.dims import Size, Sizes, formula, product

MAX_LENGTH = 1000
ONLY_APPENDED = "a loop can only append to a sequence that it carries, and cannot read or replace it"

Common = tuple[Size | None, ...]
"""The shape of all items, with None for a size in which they may differ."""


class TensorList(Intermediate, MixesRows):
    """In a loop that carries it, a sequence holds only this turn's items, and `earlier` names the ones before them."""

    earlier: str | None

    def infer(self, inputs: Sequence[Node]) -> Type:
        return SEQUENCE, ()


class Listed(TensorList):
    """The sequence of its inputs. An optional is a sequence of at most one."""


class Packed(TensorList):
    """(the elements of all items end to end, a row with each item's shape, the element at which each starts)."""

    common: Common


def check_length(length: int) -> None:
    if length > MAX_LENGTH:
        raise UnsupportedModel(f"it would make a sequence of {length:,} tensors; the limit is {MAX_LENGTH:,}")


def listed(items: Iterable[Node], earlier: str | None = None) -> Node:
    sequence = Node(Listed(earlier), items)
    check_length(len(sequence.inputs))
    return sequence


def packed(node: OnnxNode, elements: Node, count: Size, common: Common, shapes: Node | None = None) -> Node:
    """`shapes` is needed only if the items may differ."""
    if shapes is None:
        shapes = build.expand(build.size_tensor(tuple(size or 0 for size in common)), (count, len(common)))
    lengths = build.reshape(reduce("product", shapes, [1]), [count])
    starts = node.standard("CumSum", lengths, constant(0), exclusive=1)
    return Node(Packed(None, common), [build.flat(elements), shapes, starts])


def type_of(sequences: Iterable[Node]) -> tuple[DType, Common] | None:
    """That of the items of highest rank in any of the sequences, or None if there is no item."""
    types: list[tuple[DType, Common]] = []
    for x in sequences:
        items = [(item.dtype, item.shape) for item in x.inputs]
        types += [(x.inputs[0].dtype, x.op.common)] if isinstance(x.op, Packed) else items
    if not types:
        return None
    dtype, longest = max(types, key=lambda one: len(one[1]))
    axes = zip(*(shape for _, shape in types if len(shape) == len(longest)), strict=True)
    return dtype, tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in axes)


def contents(sequences: Iterable[Node], dtype: DType, rank: int) -> list[Node]:
    """The elements and the shapes of the sequences, one after another, as a `Packed` holds them."""
    parts: list[Sequence[Node]] = []
    for x in sequences:
        items = ((build.flat(y), build.with_rank(build.size_tensor(y.shape), 2)) for y in x.inputs)
        parts += [x.inputs[:2]] if isinstance(x.op, Packed) else items
    if any(elements.dtype != dtype or shapes.shape[1] != rank for elements, shapes in parts):
        raise UnsupportedModel("the tensors of this sequence must all have one type and one number of axes")
    parts = parts or [(constant([], dtype), constant(np.empty((0, rank), INT64)))]
    return [make(Concat(0), *tensors) if tensors[1:] else tensors[0] for tensors in zip(*parts, strict=True)]


def chained(node: OnnxNode, *sequences: Node) -> Node:
    """The items of all the sequences, packed."""
    if not (item_type := type_of(sequences)):
        raise InvalidArgument("the sequence is empty")
    (dtype, common), first = item_type, sequences[0].op
    assert isinstance(first, TensorList)
    elements, shapes = contents(sequences, dtype, len(common))
    whole = packed(node, elements, shapes.shape[0], common, shapes if None in common else None)
    return Node(Packed(first.earlier, common), whole.inputs)


def item_at(node: OnnxNode, sequence: Node, position: Node) -> Node:
    """An item of a packed sequence."""
    assert isinstance(sequence.op, Packed)
    common, (elements, shapes, starts) = sequence.op.common, sequence.inputs
    if None not in common:
        return make(Gather(0), stacked(node, sequence), position)
    row = make(Concat(0), make(Gather(0), shapes, position), make(Gather(0), starts, build.flat(position)))
    *found, start = node.decisions.counts_in(row)
    shape = _filled(common, found)
    return build.reshape(build.slice_axis(elements, 0, start, start + product(shape)), shape)


def stacked(node: OnnxNode, sequence: Node) -> Node:
    """The items of a packed sequence along a new first axis."""
    elements, shapes, _ = sequence.inputs
    return _checked(node, elements, (shapes.shape[0], *_joined_shape(node, sequence, None)))


def joined(node: OnnxNode, sequence: Node, axis: int) -> Node:
    """The items of a packed sequence, one after another along an axis of theirs."""
    assert isinstance(sequence.op, Packed)
    if sequence.op.common[axis] is not None:
        items = build.moved(stacked(node, sequence), 0, axis)
        return build.reshape(items, (*items.shape[:axis], product(items.shape[axis:][:2]), *items.shape[axis + 2 :]))
    shape, (elements, shapes, _) = _joined_shape(node, sequence, axis), sequence.inputs
    whole = _checked(node, elements, shape)
    if product(shape[:axis]) == 1:
        return whole
    places = _places(node, shape, axis, build.pick(shapes, 1, axis))
    return build.reshape(make(Gather(0), _rows(whole, axis), places), shape)


def split(node: OnnxNode, x: Node, axis: int, lengths: Node) -> Node:
    """The reverse of `joined`."""
    count, size = lengths.shape[0], x.shape[axis]
    negative, too_long = build.apply("less", lengths, 0), build.size_tensor(size + 1)
    total = node.decisions.count_in(
        reduce("sum", build.where(negative, too_long, build.apply("at_most", lengths, too_long)), [0])
    )
    node.decisions.require(
        formula("equal", total, size), "the lengths of a split must add up to its axis, with none negative"
    )
    is_axis, column = constant(np.arange(x.rank) == axis), build.reshape(lengths, (count, 1))
    shapes, rows = build.where(is_axis, column, build.size_tensor(x.shape)), _rows(x, axis)
    if product(x.shape[:axis]) != 1:
        places = build.reshape(_places(node, (*x.shape[:axis], total), axis, lengths), (rows.shape[0], 1))
        rows = node.standard("ScatterND", rows, places, rows)
    return packed(node, rows, count, (*x.shape[:axis], None, *x.shape[axis + 1 :]), shapes)


def _rows(x: Node, axis: int) -> Node:
    return build.reshape(x, (product(x.shape[: axis + 1]), product(x.shape[axis + 1 :])))


def _places(node: OnnxNode, shape: Sizes, axis: int, lengths: Node) -> Node:
    """For each of the `_rows` of a tensor that joins items of these lengths, its place among the rows of the items.

    With 2 rows before the axis and lengths 1 and 2, the items' rows are [[0], [1]] and [[2, 3], [4, 5]]. So the places
    are [[0, 2, 3], [1, 4, 5]].
    """
    before, total = product(shape[:axis]), shape[axis]
    ends = node.standard("CumSum", lengths, constant(0))
    zeros, ones = (build.expand(constant(value), [size]) for value, size in ((0, total + 1), (1, lengths.shape[0])))
    marks = node.standard("ScatterElements", zeros, ends, ones, reduction="add")
    owners = node.standard("CumSum", build.reshape(build.slice_axis(marks, 0, 0, total), [total]), constant(0))
    length, start = (make(Gather(0), x, owners) for x in (lengths, build.apply("sub", ends, lengths)))
    firsts = build.apply("add", build.apply("mul", start, build.size_tensor(before - 1)), build.iota(total))
    return build.apply("add", build.apply("mul", build.iota(before, 0, 2), length), firsts)


def _filled(common: Common, found: Sequence[Size]) -> Sizes:
    return tuple(other if size is None else size for size, other in zip(common, found, strict=True))


def _joined_shape(node: OnnxNode, sequence: Node, axis: int | None) -> Sizes:
    """The items' sizes added up along `axis`, and their largest along the others."""
    assert isinstance(sequence.op, Packed)
    common, shapes = sequence.op.common, sequence.inputs[1]
    if None not in common:
        return _filled(common, [0] * len(common))
    largest = build.apply("at_least", reduce("max", shapes, [0]), 0)
    sizes = build.where(constant(np.arange(len(common)) == axis), reduce("sum", shapes, [0]), largest)
    return _filled(common, node.decisions.counts_in(sizes))


def _checked(node: OnnxNode, elements: Node, shape: Sizes) -> Node:
    """Items fill the shape that the largest sizes make only if they all have those sizes."""
    if elements.shape[0] != product(shape):
        fits = formula("equal", elements.shape[0], product(shape))
        node.decisions.require(fits, "the tensors that a loop collects, or that a sequence joins, differ in shape")
    return build.reshape(elements, shape)
