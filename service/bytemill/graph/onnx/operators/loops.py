"""Loop and Scan. Both become the primitive `Loop`, in which the count of turns and the condition are variables too."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant, make
from bytemill.graph.ir.nodes import BOOL, INT64, SEQUENCE, Node
from bytemill.graph.onnx.loop_builder import LoopBuilder
from bytemill.graph.onnx.operators import tensor_lists
from bytemill.graph.onnx.operators.onnx_node import Body, OnnxNode, operator, positive_axis
from bytemill.graph.onnx.operators.tensor_lists import Listed, TensorList, listed
from bytemill.graph.primitives.decisions import Choose
from bytemill.graph.primitives.indexing import Gather
from bytemill.graph.sizes.dims import formula, known, may_equal, show

Turn = Callable[[Node, list[Node], list[Node]], Sequence[Node]]
"""From the turn's number, the carried values and the outer ones to the condition, next values and scan outputs."""


@operator("Loop")
def loop(node: OnnxNode) -> Sequence[Node]:
    body, given, outer = _parts_of(node)
    if len(given) < 2 or None in given[2:] or len(body.input_ranks) != len(given):
        raise InvalidArgument(f"it has {len(given)} inputs and its body {len(body.input_ranks)}; both need the same")
    most = node.optional(0) and _scalar(node.input(0), "the trip count", "i")
    go = _scalar(node.input(1), "the condition", "b") if node.optional(1) else constant(True)
    # Keras carries the weights through its loops. As outer values they stay constants, which can be packed.
    initial = dict(enumerate(filter(None, given[2:])))
    fixed = {place: initial.pop(place) for place in list(initial) if (2 + place, 1 + place) in body.passed_on}

    def turn(number: Node, carried: list[Node], outer: list[Node]) -> list[Node]:
        values = dict(zip([*initial, *fixed], [*carried, *outer], strict=False))
        controls = map(build.with_rank, (number, constant(True)), body.input_ranks)
        go, *results = body.translate([*controls, *map(values.__getitem__, sorted(values)), *outer[len(fixed) :]])
        return [go, *(y for place, y in enumerate(results) if place not in fixed)]

    results = _repeated(node, most, go, list(initial.values()), [*fixed.values(), *outer], turn)
    for place, x in fixed.items():
        results.insert(place, x)
    return results


@operator("Scan")
def scan(node: OnnxNode) -> Sequence[Node]:
    body, given, outer = _parts_of(node)
    has_batch = node.opset < 9
    if has_batch and given.pop(0):
        raise UnsupportedModel("sequence_lens is not supported; export the model with opset 9 or later")
    inputs, count = list(filter(None, given)), node.attribute("num_scan_inputs", 0)
    if not 0 < count <= len(inputs) == len(body.input_ranks):
        raise InvalidArgument(f"it scans {count} of {len(inputs)} inputs, and its body has {len(body.input_ranks)}")
    states = len(inputs) - count

    def listing(name: str, length: int) -> Sequence[int]:
        values = known(node.sizes(name) or (0,) * length)
        if len(values) != length:
            raise InvalidArgument(f"{name} has {len(values)} entries; it must have {length}")
        return values

    def scan_one(inputs: list[Node], outer: list[Node]) -> list[Node]:
        directions = listing("directions" if has_batch else "scan_input_directions", count)
        scanned = [
            _directed(build.moved(x, positive_axis(axis, x.rank), 0), direction)
            for x, axis, direction in zip(inputs[states:], listing("scan_input_axes", count), directions, strict=True)
        ]
        results = _scanned(node, inputs[:states], scanned, outer, lambda own, outer: body.translate([*own, *outer]))
        ways = (listing(f"scan_output_{name}", len(results) - states) for name in ("axes", "directions"))
        return results[:states] + [
            build.moved(_directed(y, direction), 0, positive_axis(axis, y.rank))
            for y, axis, direction in zip(results[states:], *ways, strict=True)
        ]

    return _scanned(node, [], inputs, outer, scan_one) if has_batch else scan_one(inputs, outer)


def _parts_of(node: OnnxNode) -> tuple[Body, list[Node | None], list[Node]]:
    """The body, the node's own inputs, and the values that the body takes from around it."""
    body = node.attributes.get("body")
    if not isinstance(body, Body):
        raise InvalidArgument("it has no body")
    own = len(node.inputs) - body.outer_count
    return body, list(node.inputs[:own]), list(filter(None, node.inputs[own:]))


def _scalar(x: Node, role: str, kind: str) -> Node:
    if x.dtype.kind != kind or not all(may_equal(size, 1) for size in x.shape):
        wanted = "bool" if kind == "b" else "integer"
        raise InvalidArgument(f"{role} is {x.dtype} {show(x.shape)}; it must be one {wanted}")
    return build.reshape(build.cast(x, BOOL if kind == "b" else INT64), ())


def _directed(x: Node, backward: int) -> Node:
    return build.reshape(build.sliced(x, {0: (-1, -build.END, -1)}), x.shape) if backward else x


def _scanned(
    node: OnnxNode,
    states: list[Node],
    scanned: list[Node],
    outer: list[Node],
    translate: Callable[[list[Node], list[Node]], Sequence[Node]],
) -> list[Node]:
    """A loop over the first axis of the `scanned`."""
    if not all(x.rank for x in scanned):
        raise InvalidArgument("a tensor that it scans has no axis")
    length = scanned[0].shape[0]
    for x in scanned[1:]:
        if x.shape[0] != length:
            node.decisions.require(formula("equal", x.shape[0], length), "the inputs of a Scan must be equally long")

    def turn(number: Node, carried: list[Node], outer: list[Node]) -> list[Node]:
        rows = [make(Gather(0), x, number) for x in outer[: len(scanned)]]
        return [constant(True), *translate([*carried, *rows], outer[len(scanned) :])]

    return _repeated(node, build.size_tensor(length), constant(True), states, [*scanned, *outer], turn)


def _repeated(
    node: OnnxNode, most: Node | None, go: Node, initial: list[Node], outer: list[Node], turn: Turn
) -> list[Node]:
    """The last carried values, and then the scan outputs.

    A carried tensor is taken to keep its shape. If the body shows otherwise, it is translated again with found sizes.
    """
    varying: list[set[int]] = [set() for _ in initial]
    outer = [_packed_if_alike(node, x) for x in outer]
    while True:
        with node.decisions.in_loop():
            loop = LoopBuilder(node.decisions)
            carried = [
                listed([], node.decisions.new_name("sequence")) if x.dtype == SEQUENCE else loop.carry(x, axes)
                for x, axes in zip(initial, varying, strict=True)
            ]
            goes_on, *results = turn(loop.number, carried, [_inside(loop, x) for x in outer])
            if len(results) < len(carried):
                raise InvalidArgument(f"it carries {len(carried)} values, and its body gives {len(results)}")
            results[: len(carried)] = map(partial(_next_value, node), carried, results)
            changes = [
                {axis for axis, size in enumerate(x.shape) if size != y.shape[axis]} - axes
                for x, y, axes in zip(carried, results, varying, strict=False)
            ]
            if not any(changes):
                (goes_on,) = _in_each_case(node, goes_on, lambda y: [_scalar(y, "the body's condition", "b")])
                loop.go_on(most, go, goes_on)
                finals = [
                    _collected(node, loop, y, first) if x.dtype == SEQUENCE else loop.update(x, y)
                    for first, x, y in zip(initial, carried, results, strict=False)
                ]
                scans = [_in_each_case(node, y, lambda y: [listed([y])])[0] for y in results[len(carried) :]]
                finals += [_collected(node, loop, y, listed([])) for y in scans]
                loop.close()
                break
        for axes, more in zip(varying, changes, strict=True):
            axes |= more
    loop.start()
    values = [final() for final in finals]
    return values[: len(carried)] + [tensor_lists.stacked(node, y) for y in values[len(carried) :]]


def _in_each_case(node: OnnxNode, x: Node, translate: Callable[[Node], Sequence[Node]]) -> Sequence[Node]:
    """For a result of the body, whose rank or whose items may depend on a branch."""
    return node.decisions.for_each_split([x], lambda inputs: translate(*filter(None, inputs)))


def _next_value(node: OnnxNode, x: Node, y: Node) -> Node:
    def checked(y: Node) -> list[Node]:
        if (x.dtype, x.rank) != (y.dtype, y.rank):
            raise UnsupportedModel(
                f"a carried value is {x.dtype} {show(x.shape)} before a turn and {y.dtype} {show(y.shape)} after it; "
                "it must keep its type and its number of axes"
            )
        if isinstance(x.op, TensorList) and isinstance(y.op, TensorList) and x.op.earlier != y.op.earlier:
            raise UnsupportedModel(tensor_lists.ONLY_APPENDED)
        return [y]

    return _in_each_case(node, y, checked)[0]


def _packed_if_alike(node: OnnxNode, x: Node) -> Node:
    """A body is likely to pick a sequence's items by the turn, and should not have to pack it in each."""
    is_alike = isinstance(x.op, Listed) and len(x.inputs) > 1 and len({(y.dtype, y.rank) for y in x.inputs}) == 1
    return tensor_lists.chained(node, x) if is_alike else x


def _inside(loop: LoopBuilder, x: Node) -> Node:
    return Node(x.op, [_inside(loop, y) for y in x.inputs]) if isinstance(x.op, TensorList) else loop.capture(x)


def _cases(x: Node) -> Iterator[Node]:
    if isinstance(x.op, Choose):
        for case in x.inputs:
            yield from _cases(case)
    else:
        yield x


def _collected(node: OnnxNode, loop: LoopBuilder, items: Node, first: Node) -> Callable[[], Node]:
    """Gives, after the loop, the sequence `first` followed by the `items` of each turn."""
    if not (item_type := tensor_lists.type_of(_cases(items))):
        return lambda: first
    dtype, rank = item_type[0], len(item_type[1])
    common = tuple(None if size is None or loop.varies(size) else size for size in item_type[1])
    elements, shapes = _in_each_case(node, items, lambda case: tensor_lists.contents([case], dtype, rank))
    count = loop.total(shapes.shape[0])
    all_elements, all_shapes = loop.collect(elements), loop.collect(shapes) if None in common else None

    def whole() -> Node:
        rows = all_shapes and build.reshape(all_shapes(), (count, rank))
        return tensor_lists.chained(node, first, tensor_lists.packed(node, all_elements(), count, common, rows))

    return whole
