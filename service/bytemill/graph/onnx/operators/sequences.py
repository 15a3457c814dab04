"""The operators on sequences and optionals. `tensor_lists` has the forms that those take."""

from collections.abc import Sequence

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import MAX_MEASURED_ELEMENTS, constant, is_constant, make, value_of
from bytemill.graph.ir.nodes import BOOL, INT64, SEQUENCE, Node
from bytemill.graph.onnx.operators import tensor_lists
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.onnx.operators.rearranging import split_axis
from bytemill.graph.onnx.operators.tensor_lists import MAX_LENGTH, Listed, Packed, TensorList, listed
from bytemill.graph.primitives.movement import Concat, Expand
from bytemill.graph.sizes.dims import formula


def _sequence(node: OnnxNode, whole: bool = True) -> Node:
    """Input 0. If it is wanted `whole`, it cannot be one that a loop around the node carries."""
    sequence = node.inputs[0]
    if not sequence or not isinstance(sequence.op, TensorList):
        raise InvalidArgument("input 0 must be a sequence")
    if whole and sequence.op.earlier is not None:
        raise UnsupportedModel(tensor_lists.ONLY_APPENDED)
    return sequence


def _items(node: OnnxNode) -> list[Node]:
    sequence = _sequence(node)
    if isinstance(sequence.op, Listed):
        return list(sequence.inputs)
    if not isinstance(count := sequence.inputs[1].shape[0], int):
        raise UnsupportedModel("the length of its sequence must not depend on the request")
    tensor_lists.check_length(count)
    return [tensor_lists.item_at(node, sequence, constant(position)) for position in range(count)]


def _position(node: OnnxNode, index: int, length: int, last: int) -> int:
    """By default the `last` that is allowed."""
    position = int(node.constant(index, "position").item()) if node.optional(index) else last
    if not -length <= position <= last:
        raise InvalidArgument(f"there is no position {position} in a sequence of {length}")
    return position


@operator("SequenceEmpty", "SequenceConstruct")
def construct(node: OnnxNode) -> Node:
    return listed(node.all_inputs())


@operator("SequenceLength")
def length(node: OnnxNode) -> Node:
    sequence = _sequence(node)
    return build.size_tensor(len(sequence.inputs) if isinstance(sequence.op, Listed) else sequence.inputs[1].shape[0])


@operator("SequenceAt")
def item_at(node: OnnxNode) -> Node:
    sequence, position = _sequence(node), node.input(1)
    if isinstance(sequence.op, Listed) and is_constant(position):
        return sequence.inputs[_position(node, 1, len(sequence.inputs), len(sequence.inputs) - 1)]
    return tensor_lists.item_at(node, _packed(node, sequence), build.reshape(position, ()))


def _packed(node: OnnxNode, sequence: Node) -> Node:
    return sequence if isinstance(sequence.op, Packed) else tensor_lists.chained(node, sequence)


@operator("SequenceInsert")
def insert(node: OnnxNode) -> Node:
    sequence, item = _sequence(node, whole=False), node.input(1)
    if node.optional(2):
        items = _items(node)
        items.insert(_position(node, 2, len(items), len(items)), item)
        return listed(items)
    if isinstance(sequence.op, Listed):
        return listed([*sequence.inputs, item], sequence.op.earlier)
    return tensor_lists.chained(node, sequence, listed([item]))


@operator("SequenceErase")
def erase(node: OnnxNode) -> Node:
    items = _items(node)
    del items[_position(node, 1, len(items), len(items) - 1)]
    return listed(items)


@operator("SplitToSequence")
def split_to_sequence(node: OnnxNode) -> Node:
    x, given = node.input(), node.optional(1)
    axis = node.axis(x.rank, default=0)
    size, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
    keeps_axis = given or node.attribute("keepdims", 1)
    if given and given.rank:
        if isinstance(count := given.shape[0], int) and count <= MAX_MEASURED_ELEMENTS:
            return listed(split_axis(node, x, axis, node.required_sizes("split", 1)))
        lengths, each = build.cast(given, INT64), _only_value(given)
    else:
        step = node.size("split", 1) if given else 1
        node.decisions.require(formula("less", 0, step), "split must be positive")
        count = size if step == 1 else formula("floor_quotient", size + step - 1, step)
        if isinstance(size, int) and isinstance(step, int) and size <= MAX_LENGTH * step:
            pieces = split_axis(node, x, axis, [min(step, size - start) for start in range(0, size, step)])
            return listed(piece if keeps_axis else build.reshape(piece, before + after) for piece in pieces)
        taken = build.apply("mul", build.iota(count), build.size_tensor(step))
        lengths = build.apply("at_most", build.apply("sub", build.size_tensor(size), taken), build.size_tensor(step))
        each = 1 if step == 1 else None
    if each is not None:
        stack = build.moved(build.reshape(x, (*before, count, each, *after)), axis, 0)
        return tensor_lists.packed(node, stack, count, (*before, each, *after) if keeps_axis else before + after)
    return tensor_lists.split(node, x, axis, lengths)


def _only_value(x: Node) -> int | None:
    """The number that all elements are, if that is known at load."""
    x = x.inputs[0] if isinstance(x.op, Expand) else x
    values = set(value_of(x).ravel().tolist()) if is_constant(x) else ()
    return int(*values) if len(values) == 1 else None


@operator("ConcatFromSequence")
def concat_from_sequence(node: OnnxNode) -> Node:
    sequence, stacks = _sequence(node), node.flag("new_axis")
    if isinstance(sequence.op, Packed):
        axis = node.axis(len(sequence.op.common) + stacks, default=0)
        if stacks:
            return build.moved(tensor_lists.stacked(node, sequence), 0, axis)
        return tensor_lists.joined(node, sequence, axis)
    if not (items := sequence.inputs):
        raise InvalidArgument("the sequence is empty")
    axis = node.axis(items[0].rank + stacks, default=0)
    return make(
        Concat(axis), *(build.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) if stacks else x for x in items)
    )


@operator("Optional")
def optional(node: OnnxNode) -> Node:
    return listed(filter(None, node.inputs[:1]))


def _contents(node: OnnxNode) -> Sequence[Node]:
    """A plain tensor counts as an optional that holds it."""
    given = node.inputs[0] if node.inputs else None
    return () if not given else _items(node) if given.dtype == SEQUENCE else [given]


@operator("OptionalHasElement")
def has_element(node: OnnxNode) -> Node:
    return constant(bool(_contents(node)), BOOL)


@operator("OptionalGetElement")
def get_element(node: OnnxNode) -> Node:
    if len(contents := _contents(node)) != 1:
        raise InvalidArgument("its input must be an optional that holds a value")
    return contents[0]
