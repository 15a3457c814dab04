"""Recognizes the loops that PyTorch's two exporters write for nn.EmbeddingBag, and puts one node in place of each.

That node's inputs are the tensors that the pattern's variables stand for, and its attribute `roles` names them.
`operators/bags.py` translates it.
"""

from collections.abc import Callable
from typing import Any

from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from bytemill.graph.onnx.loop_patterns import (
    ABSENT,
    ANYTHING,
    EMPTY,
    Found,
    Pattern,
    Scope,
    Value,
    body_input,
    either,
    matches,
    named,
    op,
)
from bytemill.tensors import Array

DOMAIN, OP_TYPE = "bytemill.pytorch", "EmbeddingBag"

_REDUCTIONS = {"sum": "ReduceSum", "average": "ReduceMean", "max": "ReduceMax"}


def _any_reduction(rows: Pattern, **attributes: int) -> Pattern:
    return either(*(named("mode", mode, op(name, rows, 0, **attributes)) for mode, name in _REDUCTIONS.items()))


def _torchscript() -> Pattern:
    """A loop of `count` rounds, each of which looks up the rows of one bag and reduces them."""
    start, end = (op("Unsqueeze", op("Gather", bounds, body_input(0)), 0) for bounds in ("offsets", "ends"))
    rows = op("Gather", "table", op("Slice", "indices", start, end, 0))
    weighted = op("Mul", rows, op("Unsqueeze", op("Slice", "weights", start, end, 0), 1))
    return op("Loop", "count", 1, 1, _any_reduction(either(rows, weighted), keepdims=0), output=0)


def _while_below(
    start: Any, stop: Any, depth: int, initial: Pattern, update: Callable[[Pattern, Pattern], Pattern]
) -> Pattern:
    """The last value of a variable, which becomes `update(counter, variable)` for each counter from `start` to `stop`.

    The exporter lists the two in either order, from one run to the next.
    """

    def loop(place: int) -> Pattern:
        counter, order = body_input(3 - place, depth), 1 if place else -1
        following = op("Add", counter, 1)
        before, after = [start, initial][::order], [following, update(counter, body_input(2 + place, depth))][::order]
        return op(
            "Loop",
            ABSENT,
            either(op("Less", start, stop), 1),
            *before,
            op("Less", following, stop),
            *after,
            output=place,
        )

    return either(loop(0), loop(1))


_ZEROS = either(0, op("Expand", 0, ANYTHING))


def _dynamo_bag(bag: Pattern) -> Pattern:
    """One bag's result from `rows`, which were looked up before the loop. The last bag runs to the end of them."""
    at = op("Reshape", bag, -1)
    start = op("Slice", "offsets", at, op("Add", at, 1))
    end = op("Slice", "offsets", op("Add", at, 1), op("Add", at, 2))
    rows, is_last = op("Slice", "rows", start, end), op("Equal", bag, either(op("Sub", "count", 1), "last"))
    total = op("ReduceSum", rows, 0)
    length = op("Sub", either(op("Shape", "counted", end=1), "length"), start)
    mean = op("Div", total, either(op("Cast", length, to=TensorProto.FLOAT), op("CastLike", length, "rows")))
    last_mean = either(mean, op("If", op("Greater", length, 0), mean, total))
    highest = op("ReduceMax", op("If", is_last, op("Slice", "rows", start, "length"), rows), 0)
    result = either(
        _any_reduction(rows),
        named("mode", "average", op("If", is_last, last_mean, op("ReduceMean", rows, 0))),
        named("mode", "max", highest),
    )
    return op("If", op("Equal", start, end), _ZEROS, result)


def _dynamo_padded_bag(bag: Pattern) -> Pattern:
    """The same with `padding_idx`: an inner loop lists the positions whose index is another."""

    def update(position: Pattern, listed: Pattern) -> Pattern:
        index = op("Gather", "padded", position)
        index = either(index, op("If", op("Less", index, 0), op("Add", index, "wrap"), index))
        longer = op("Concat", listed, op("Reshape", position, -1))
        return op("If", op("Not", op("Equal", index, "padding")), longer, listed)

    kept = _while_below(op("Gather", "offsets", bag), op("Gather", "offsets", op("Add", bag, 1)), 2, EMPTY, update)
    return op("If", op("Equal", op("Size", kept), 0), _ZEROS, _any_reduction(op("Gather", "rows", kept)))


def _dynamo() -> Pattern:
    """A loop that appends each bag's result to a sequence, which is then joined."""

    def append(bag: Pattern, results: Pattern) -> Pattern:
        return op("SequenceInsert", results, either(_dynamo_bag(bag), _dynamo_padded_bag(bag)))

    return op("ConcatFromSequence", _while_below(0, "count", 1, op("SequenceEmpty"), append))


_PATTERNS = {"Loop": _torchscript(), "ConcatFromSequence": _dynamo()}


def replace_bag_loops(graph: GraphProto, read: Callable[[TensorProto], Array]) -> None:
    """Change the graph in place. Nodes that only the loop needed are left, and nothing reads them."""
    candidates = [node for node in graph.node if node.op_type in _PATTERNS and len(node.output) == 1]
    if not candidates:
        return
    scope = Scope(graph, read)
    results = [next(matches(_PATTERNS[node.op_type], scope.value(node.output[0]), {}), None) for node in candidates]
    for node, found in zip(candidates, results, strict=True):
        if found and _has_text_names(node, found):
            node.CopyFrom(_bag_node(graph, node, found))


def _has_text_names(loop: NodeProto, found: Found) -> bool:
    """Protobuf reads a name that is not UTF-8 as `bytes`, and does not write it into a new node."""
    names = [loop.name, *loop.output, *(value.name for role, value in found.items() if role != "mode")]
    return all(isinstance(name, str) for name in names)


def _bag_node(graph: GraphProto, loop: NodeProto, found: Found) -> NodeProto:
    tensors: dict[str, Value] = {role: value for role, value in found.items() if role != "mode"}
    inputs = []
    for role, value in tensors.items():
        inputs.append(value.name if value.scope.is_main else f"{loop.output[0]}/{OP_TYPE}/{role}")
        if not value.scope.is_main and value.constant is not None:
            graph.initializer.append(numpy_helper.from_array(value.constant, inputs[-1]))
    attributes = {"mode": found["mode"], "roles": list(tensors)}
    return helper.make_node(OP_TYPE, inputs, list(loop.output), loop.name, domain=DOMAIN, **attributes)
