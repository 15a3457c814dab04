"""Sequences and optionals whose lengths are known at load. They are only lists of nodes, so nothing of them runs."""

from collections.abc import Iterable, Sequence

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant, make
from bytemill.graph.ir.nodes import BOOL, INT64, SEQUENCE, Intermediate, MixesRows, Node, Type
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.onnx.operators.rearranging import split_axis
from bytemill.graph.primitives.movement import Concat
from bytemill.graph.sizes.dims import Size

MAX_LENGTH = 1000


class _Listed(Intermediate, MixesRows):
    """The sequence of its inputs. An optional is a sequence of at most one."""

    def infer(self, inputs: Sequence[Node]) -> Type:
        return SEQUENCE, ()


def _check_length(length: int) -> None:
    if length > MAX_LENGTH:
        raise UnsupportedModel(f"it would make a sequence of {length:,} tensors; the limit is {MAX_LENGTH:,}")


def _listed(items: Iterable[Node]) -> Node:
    sequence = Node(_Listed(), items)
    _check_length(len(sequence.inputs))
    return sequence


def _items(node: OnnxNode) -> list[Node]:
    sequence = node.inputs[0]
    if not sequence or sequence.dtype != SEQUENCE:
        raise InvalidArgument("input 0 must be a sequence")
    return list(sequence.inputs)


def _position(node: OnnxNode, index: int, length: int, last: int) -> int:
    """By default the `last` that is allowed."""
    position = int(node.constant(index, "position").item()) if node.optional(index) else last
    if not -length <= position <= last:
        raise InvalidArgument(f"there is no position {position} in a sequence of {length}")
    return position


@operator("SequenceEmpty", "SequenceConstruct")
def construct(node: OnnxNode) -> Node:
    return _listed(node.all_inputs())


@operator("SequenceLength")
def length(node: OnnxNode) -> Node:
    return constant(len(_items(node)), INT64)


@operator("SequenceAt")
def item_at(node: OnnxNode) -> Node:
    items = _items(node)
    return items[_position(node, 1, len(items), len(items) - 1)]


@operator("SequenceInsert")
def insert(node: OnnxNode) -> Node:
    items = _items(node)
    items.insert(_position(node, 2, len(items), len(items)), node.input(1))
    return _listed(items)


@operator("SequenceErase")
def erase(node: OnnxNode) -> Node:
    items = _items(node)
    del items[_position(node, 1, len(items), len(items) - 1)]
    return _listed(items)


def _piece_lengths(node: OnnxNode, size: Size) -> Sequence[Size]:
    given = node.optional(1)
    if given and given.rank:
        return node.required_sizes("split", 1)
    step = node.size("split", 1) if given else 1
    if not isinstance(size, int) or not isinstance(step, int):
        raise UnsupportedModel("the number of its pieces must not depend on the request")
    if step < 1:
        raise InvalidArgument(f"split is {step}; it must be positive")
    _check_length(-(-size // step))
    return [min(step, size - start) for start in range(0, size, step)]


@operator("SplitToSequence")
def split_to_sequence(node: OnnxNode) -> Node:
    x = node.input()
    axis = node.axis(x.rank, default=0)
    pieces = split_axis(node, x, axis, _piece_lengths(node, x.shape[axis]))
    if node.optional(1) or node.attribute("keepdims", 1):
        return _listed(pieces)
    return _listed(build.reshape(piece, x.shape[:axis] + x.shape[axis + 1 :]) for piece in pieces)


@operator("ConcatFromSequence")
def concat_from_sequence(node: OnnxNode) -> Node:
    items, stacks = _items(node), node.flag("new_axis")
    if not items:
        raise InvalidArgument("the sequence is empty")
    axis = node.axis(items[0].rank + stacks, default=0)
    return make(
        Concat(axis), *(build.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) if stacks else x for x in items)
    )


@operator("Optional")
def optional(node: OnnxNode) -> Node:
    return _listed(filter(None, node.inputs[:1]))


def _contents(node: OnnxNode) -> Sequence[Node]:
    """A plain tensor counts as an optional that holds it."""
    given = node.inputs[0] if node.inputs else None
    return () if not given else given.inputs if given.dtype == SEQUENCE else [given]


@operator("OptionalHasElement")
def has_element(node: OnnxNode) -> Node:
    return constant(bool(_contents(node)), BOOL)


@operator("OptionalGetElement")
def get_element(node: OnnxNode) -> Node:
    if len(contents := _contents(node)) != 1:
        raise InvalidArgument("its input must be an optional that holds a value")
    return contents[0]
