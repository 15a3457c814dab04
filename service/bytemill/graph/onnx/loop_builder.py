"""Puts a `Loop` primitive together: its variables, and the sizes that are found from them."""

from collections.abc import Callable, Collection
from functools import partial

from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant, is_known, sizes_of
from bytemill.graph.ir.nodes import INT64, DType, Graph, Input, Node, behind, check_dtype
from bytemill.graph.onnx.decisions import Decisions
from bytemill.graph.primitives.loops import VARIABLE, Loop, Result
from bytemill.graph.sizes.dims import Dim, Size, Sizes, formula, found_names, product
from bytemill.graph.sizes.signs import never_negative

Later = Callable[[], Node]
"""Gives a result of the loop, once that has started."""


class LoopBuilder:
    """All but `start` is called within `Decisions.in_loop`. `number` is the turn's, from 0."""

    def __init__(self, decisions: Decisions) -> None:
        self._decisions = decisions
        self._starts: dict[str, Node] = {}  # each variable's first value
        self._outputs: dict[str, Node] = {}
        self._lists: list[str] = []
        self._readings: dict[str, tuple[str, ...]] = {}
        self._captured: dict[Node, Node] = {}
        self._varying: dict[Node, dict[int, Dim]] = {}  # the found sizes among each carried tensor's axes
        self._first_size = decisions.found_count
        self._totals: dict[Size, Size] = {}
        self.number = self._variable(constant(0, INT64))
        decisions.turns = (*decisions.turns, self.number)

    def capture(self, x: Node) -> Node:
        """A value from around the loop, as the body sees it."""
        if is_known(x) or isinstance(x.op, Input):
            return x
        return self._captured.get(x) or self._captured.setdefault(x, self._variable(x))

    def carry(self, first: Node, varying_axes: Collection[int]) -> Node:
        """A value that each turn gives the next. It must be given an `update`."""
        sizes = dict(zip(sorted(varying_axes), self._decisions.new_sizes(len(varying_axes)), strict=True))
        variable = self._variable(first, tuple(sizes.get(axis, size) for axis, size in enumerate(first.shape)))
        self._varying[variable] = sizes
        return variable

    def update(self, variable: Node, value: Node) -> Later:
        self._outputs[variable.name] = value
        if sizes := self._varying[variable]:
            first = self._starts[variable.name]
            before, after = (build.size_tensor(tuple(x.shape[axis] for axis in sizes)) for x in (first, value))
            self._read(self._variable(before), after, *sizes.values())
        return partial(self._result, variable.name, variable.dtype, variable.shape)

    def go_on(self, most: Node | None, at_first: Node, after_turn: Node) -> None:
        """Take turns while these conditions hold, up to the `most`."""
        following = build.apply("add", self.number, 1)
        self._go, turns = self._decisions.new_sizes(2)
        self._turns: Size = turns
        if most:
            if is_known(most) and build.scalar_of(at_first) and build.scalar_of(after_turn):
                count = sizes_of(most).item()
                self._turns = count if never_negative(count) else formula("max", count, 0)
            at_first = _both(at_first, build.apply("less", constant(0, INT64), most))
            after_turn = _both(after_turn, build.apply("less", following, self.capture(most)))
        before, after = (build.cast(x, INT64) for x in (at_first, after_turn))
        self._read(self._variable(before), after, self._go)
        self._read(self.number, following, turns)

    def varies(self, size: Size) -> bool:
        """Whether a size of the body may differ between turns."""
        return any(int(name.removeprefix("found")) >= self._first_size for name in found_names(size))

    def total(self, size: Size) -> Size:
        """The sum of a size of the body over all turns."""
        if not self.varies(size):
            return self._turns * size
        if size not in self._totals:
            so_far, (total,) = self._variable(constant(0, INT64)), self._decisions.new_sizes(1)
            self._read(so_far, build.apply("add", so_far, build.size_tensor(size)), total)
            self._totals[size] = total
        return self._totals[size]

    def collect(self, piece: Node) -> Later:
        """The elements of a tensor of the body in all turns, end to end."""
        name = self._variable(constant([], piece.dtype)).name
        self._outputs[name] = piece
        self._lists.append(name)
        return partial(self._result, name, piece.dtype, (self.total(product(piece.shape)),))

    def close(self) -> None:
        outputs = self._outputs | self._decisions.hidden
        inputs = tuple(x for x in behind(outputs.values()) if isinstance(x.op, Input))
        starts = {x.name: self._starts.get(x.name, x) for x in inputs}
        starts |= {name: self._starts[name] for name in self._outputs}
        readings = tuple(self._readings.items())
        op = Loop(Graph(inputs, outputs), tuple(starts), tuple(self._lists), readings, self._go.names[0])
        self._loop = Node(op, starts.values())

    def start(self) -> None:
        """Put the loop into the graph around it."""
        self._decisions.hide(self._loop)

    def _variable(self, first: Node, shape: Sizes | None = None) -> Node:
        check_dtype(first.dtype)
        name = self._decisions.new_name(VARIABLE)
        self._starts[name] = first
        return Node(Input(name, first.dtype, first.shape if shape is None else shape), name=name)

    def _read(self, variable: Node, value: Node, *sizes: Dim) -> None:
        self._outputs[variable.name] = value
        self._readings[variable.name] = tuple(size.names[0] for size in sizes)

    def _result(self, name: str, dtype: DType, shape: Sizes) -> Node:
        return Node(Result(name, dtype, shape), [self._loop])


def _both(condition: Node, other: Node) -> Node:
    return other if build.scalar_of(condition) else build.apply("and", condition, other)
