"""How a translation deals with what only a request decides.

**A branch** is translated both ways, and a `Choose` joins the results. Its condition is a formula, like any size.

**A size that depends on values**, such as the count of a NonZero, becomes a *found size*: a name that formulas use just
as they use a free axis. The node that computes it goes to a `Reading`, which is kept alive as a hidden output.

**A loop's body** is a graph of its own, with its own branches and readings.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from bytemill.errors import Error, InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import MAX_MEASURED_ELEMENTS, constant, is_constant, is_known, sizes_of
from bytemill.graph.ir.nodes import FLOAT64, HIDDEN, INT64, SEED, SEQUENCE, UINT64, Input, Node
from bytemill.graph.onnx.budget import Budget
from bytemill.graph.primitives.decisions import Choose, Reading, Refusal
from bytemill.graph.primitives.elementwise import Cast, Function
from bytemill.graph.primitives.movement import Concat, Reshape
from bytemill.graph.sizes.dims import Dim, Size, Sizes, formula, found_size, known
from bytemill.tensors import Array

MAX_DEPTH = 32  # of decisions within decisions
MAX_READINGS = 1000
# What a malformed node can provoke in NumPy or in an operator's own indexing.
MALFORMED = (Error, ArithmeticError, LookupError, TypeError, ValueError)

Translate = Callable[[], Sequence[Node]]
Errors = tuple[type[Exception], ...]


@dataclass(frozen=True)
class _Read:
    path: dict[Dim, bool]  # the conditions under which it is read
    sizes: tuple[Dim, ...]


class Decisions:
    """The state of one translation. `hidden` has the outputs that the graph needs besides the model's own."""

    def __init__(self, budget: Budget) -> None:
        self.hidden: dict[str, Node] = {}
        self._budget = budget
        self._path: dict[Dim, bool] = {}  # the conditions that lead to the node being translated
        self._known: dict[Dim, bool] = {}  # those, and the ones whose other outcome is refused
        self._reads: dict[Node, list[_Read]] = {}
        self._readings = self._names = self.found_count = 0
        self.turns: tuple[Node, ...] = ()  # the number of the turn in each loop around the node being translated
        self.seed = Node(Input(SEED, UINT64, ()), name=SEED)
        self.streams = 0  # of random numbers, which the nodes so far draw from the seed

    def either(
        self, condition: Size, yes: Translate, no: Translate, dead_ends: Errors = (InvalidArgument,)
    ) -> Sequence[Node]:
        """The results of `yes` where the condition holds, and of `no` elsewhere.

        A side that raises one of `dead_ends` is one that no request can take, and those that try get its error.
        """
        if not isinstance(condition, Dim):
            return yes() if condition else no()
        if condition in self._known:
            return yes() if self._known[condition] else no()
        results, errors = {}, []
        for truth, translate in ((True, yes), (False, no)):
            with self._assuming(condition, truth):
                try:
                    results[truth] = list(map(self.resolved, translate()))
                except dead_ends as error:
                    errors.append(error)
                    self.hide(Node(Refusal(str(error))))
        if not results:
            raise errors[-1]
        if errors:
            self._known[condition], survivors = results.popitem()
            return survivors
        return [_joined(condition, *pair) for pair in zip(results[True], results[False], strict=True)]

    def for_each_split(
        self, inputs: Sequence[Node | None], translate: Callable[[list[Node | None]], Sequence[Node]]
    ) -> Sequence[Node]:
        """Translate a node once for each way in which its split inputs can turn out. A wrong rank may fail anyhow."""
        resolved = [x and self.resolved(x) for x in inputs]
        for x in filter(None, resolved):
            if isinstance(x.op, Choose) and x.op.is_split:
                again = partial(self.for_each_split, resolved, translate)
                return self.either(x.op.condition, again, again, MALFORMED)
        return translate(resolved)

    def resolved(self, node: Node) -> Node:
        """The node without the choices that are already made here."""
        while isinstance(op := node.op, Choose) and isinstance(op.condition, Dim) and op.condition in self._known:
            node = node.inputs[0 if self._known[op.condition] else 1]
        return node

    def require(self, condition: Size, message: str) -> None:
        """Refuse any request that comes this way and for which the condition is false."""
        if not isinstance(condition, Dim):
            if not condition:
                raise InvalidArgument(message)
        elif not self._known.get(condition):
            with self._assuming(condition, False):
                self.hide(Node(Refusal(message)))

    def numbers_in(self, x: Node, depth: int = 6) -> Array:
        """A small tensor's elements as an object array of numbers and Dims. Those that are known at load stay known."""
        if is_known(x):
            return sizes_of(x)
        shape = known(x.shape)
        if depth and not any(isinstance(size, Dim) for source in x.inputs for size in source.shape):
            if isinstance(x.op, Concat):
                return np.concatenate([self.numbers_in(part, depth - 1) for part in x.inputs], x.op.axis)
            widens = isinstance(x.op, Cast) and x.dtype == INT64 and x.inputs[0].dtype.kind == "i"
            if widens or isinstance(x.op, Reshape):
                return self.numbers_in(x.inputs[0], depth - 1).reshape(shape)
            # A loop slices from its turn to the turn plus a constant, and that length should be seen to be constant.
            is_sum = isinstance(x.op, Function) and x.op.name == "add" and x.dtype.kind == "i"
            if is_sum and self.turns and any(map(is_constant, x.inputs)):
                return np.asarray(np.add(*(self.numbers_in(part, depth - 1) for part in x.inputs)), object)
        return np.array([formula("value", size) for size in self._read(x)], object).reshape(shape)

    def count_in(self, x: Node) -> Size:
        """The one number in `x`, which is never negative."""
        return self.counts_in(x)[0]

    def counts_in(self, x: Node) -> Sizes:
        """The same for several."""
        return tuple(sizes_of(x).flat) if is_known(x) else self._read(x)

    def new_sizes(self, count: int) -> tuple[Dim, ...]:
        self.found_count += count
        return tuple(map(found_size, range(self.found_count - count, self.found_count)))

    def new_name(self, prefix: str) -> str:
        """One that is nowhere else in the model, the bodies of its loops included."""
        self._names += 1
        return f"{prefix}{self._names}"

    @contextmanager
    def in_loop(self) -> Iterator[None]:
        """Translate a loop's body meanwhile."""
        before = self.hidden, self._path, self._known, self._reads, self.turns
        self.hidden, self._path, self._known, self._reads = {}, {}, dict(self._known), {}
        try:
            yield
        finally:
            self.hidden, self._path, self._known, self._reads, self.turns = before

    def _read(self, x: Node) -> tuple[Dim, ...]:
        reads = self._reads.setdefault(x, [])
        for read in reads:
            if read.path.items() <= self._known.items():
                return read.sizes
        self._readings += 1
        if self._readings > MAX_READINGS:
            raise UnsupportedModel(f"more than {MAX_READINGS:,} of its tensors decide sizes or branches")
        count = math.prod(known(x.shape))
        sizes = self.new_sizes(count)
        if sizes:
            numbers = build.reshape(build.cast(x, FLOAT64 if x.dtype.kind == "f" else INT64), (count,))
            self.hide(Node(Reading(tuple(size.terms[0].name for size in sizes)), [numbers]))
        reads.append(_Read(dict(self._path), sizes))
        return sizes

    def hide(self, node: Node) -> None:
        """Make the node a hidden output, which only the requests that come this way need."""
        nothing = constant(0, node.dtype)
        for condition, truth in reversed(self._path.items()):
            node = Node(Choose(condition, is_split=True), (node, nothing) if truth else (nothing, node))
        self.hidden[self.new_name(HIDDEN)] = node
        self._budget.make([node])

    @contextmanager
    def _assuming(self, condition: Dim, truth: bool) -> Iterator[None]:
        if len(self._path) >= MAX_DEPTH:
            raise UnsupportedModel(f"its branches lie more than {MAX_DEPTH} deep")
        self._budget.repeat(1 + len(self._known) // 100)
        before = self._path, self._known
        self._path, self._known = self._path | {condition: truth}, self._known | {condition: truth}
        try:
            yield
        finally:
            self._path, self._known = before


def _joined(condition: Dim, yes: Node, no: Node) -> Node:
    are_known = is_known(yes) and is_known(no)
    if yes is no or (are_known and _are_equal_sizes(yes, no)):
        return yes
    has_splits = any(isinstance(x.op, Choose) and x.op.is_split for x in (yes, no))
    is_one_tensor = yes.rank == no.rank and yes.dtype != SEQUENCE
    return Node(Choose(condition, is_split=are_known or has_splits or not is_one_tensor), (yes, no))


def _are_equal_sizes(a: Node, b: Node) -> bool:
    is_alike = a.dtype == b.dtype and a.dtype.kind != "f" and a.shape == b.shape
    is_small = math.prod(known(a.shape)) <= MAX_MEASURED_ELEMENTS
    return is_alike and is_small and list(sizes_of(a).flat) == list(sizes_of(b).flat)
