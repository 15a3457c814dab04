"""Makes, for each node of a graph for one text, the node that stands for it when there are many."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bytemill.errors import Error, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant, is_constant, make, value_of
from bytemill.graph.ir.nodes import FLOAT32, HIDDEN, INT64, Graph, Input, Node, Op, behind, named
from bytemill.graph.primitives.along_axes import Reduce, Scan
from bytemill.graph.primitives.attention import Attention, TableName
from bytemill.graph.primitives.decisions import Choose
from bytemill.graph.primitives.elementwise import Cast, Function
from bytemill.graph.primitives.indexing import Gather, GatherElements, Iota, Scatter
from bytemill.graph.primitives.movement import Concat, Expand, Reshape, Slice
from bytemill.graph.primitives.pooling import SequencePool
from bytemill.graph.rewrites.ramps import difference_in, ramp_of
from bytemill.graph.rewrites.unpadding.axes import axis_after
from bytemill.graph.rewrites.unpadding.lengths import OneText
from bytemill.graph.rewrites.windows import with_window_of
from bytemill.graph.sizes.dims import Dim, Size, Sizes, free_axis, known, product

_POOLS = {"sum": "sum", "mean": "average", "max": "max"}
_MIXES = "it may mix one token with another"


class _Tensor(NamedTuple):
    """`node` has the shape that the tensor has for one text, but for the axes as long as the text, and for `axes`.

    - With no `axes`, the tensor is the same for every text and token, as a mask of ones is.
    - With one, the tokens of all texts lie along it. If it had size 1, as after pooling, the texts do.
    - With two, the tensor depends only on the position on the second less that on the first, as a window does. The
      second then runs through every such distance.

    Along any other axis as long as the text, the tensor only repeats itself, and `node` has size 1.
    """

    node: Node
    axes: tuple[int, ...] = ()

    @property
    def extent(self) -> Size:
        return self.node.shape[self.axes[-1]] if self.axes else 1


class ManyTexts:
    """Raises an Error at the first node for which it has no proof."""

    def __init__(self, graph: Graph, most_tokens: int) -> None:
        self._old, self._most_tokens = graph, most_tokens
        inputs = {x.name: x for x in graph.inputs}
        self._offsets = inputs.pop("offsets", Node(Input("offsets", INT64, (free_axis(-2),)), name="offsets"))
        match list({x.shape for x in inputs.values()}), self._offsets.shape:
            case [(Dim() as tokens,)], (Dim() as offsets,) if tokens != offsets and self._offsets.dtype == INT64:
                self._tokens, self._texts, self._size = tokens, offsets - 1, OneText(tokens, offsets, most_tokens)
            case _:
                raise UnsupportedModel("its inputs, which are not lists of one length")
        self._inputs = (*inputs.values(), self._offsets)
        with named("offsets"):
            # For each token, where its text starts. The last offset lands on a place past the tokens.
            marks = build.expand(constant(0, INT64), [tokens + 1])
            marks = make(Scatter(GatherElements(0), None), marks, self._offsets, self._offsets)
            highest = make(Scan(0, "max", reverse=False, exclusive=False), marks)
            self._starts = build.reshape(build.slice_axis(highest, 0, 0, -1), [tokens])
            self._positions = build.apply("sub", build.iota(tokens), self._starts)
            self._lengths = build.sequence_lengths(self._offsets)

    def graph(self) -> Graph:
        new = {x: _Tensor(x, (0,)) for x in self._inputs[:-1]} | {self._offsets: _Tensor(self._offsets)}
        for node in behind(self._old.outputs.values(), self._sources):
            if node not in new:
                try:
                    with named(node.name):
                        new[node] = self._stand_in(node, [new[x] for x in self._sources(node)])
                except (Error, LookupError) as error:
                    raise UnsupportedModel(f"{node.name or 'a node'}: {error}") from None
        if not all(is_constant(new[y].node) for name, y in self._old.outputs.items() if name.startswith(HIDDEN)):
            raise UnsupportedModel("a check or a size that depends on the text")
        outputs = {name: new[y] for name, y in self._old.results.items()}
        if any(y.axes != (0,) or y.extent not in (self._texts, self._tokens) for y in outputs.values()):
            raise UnsupportedModel("an output, which is not one row for the text or for each token")
        return Graph(self._inputs, {name: y.node for name, y in outputs.items()}, self._old.remarks)

    def _sources(self, node: Node) -> Sequence[Node]:
        if isinstance(node.op, Choose):
            return [node.inputs[0 if self._size(node.op.condition) else 1]]
        return node.inputs

    def _shape(self, node: Node) -> Sizes:
        return tuple(map(self._size, node.shape))

    def _new_shape(self, node: Node, axes: tuple[int, ...], count: Size) -> Sizes:
        sizes = enumerate(self._shape(node))
        return tuple(count if axis in axes[-1:] else 1 if size == self._tokens else size for axis, size in sizes)

    def _stand_in(self, node: Node, inputs: list[_Tensor]) -> _Tensor:
        if isinstance(node.op, Choose):
            return inputs[0]
        op = node.op.bound(self._size)
        if self._offsets in node.inputs[: 1 if isinstance(op, SequencePool) else None]:
            raise UnsupportedModel("it reads the offsets")
        tensor = self._across_tokens(node, op, inputs) or self._token_by_token(node, op, inputs)
        if tensor.node.shape != self._new_shape(node, tensor.axes, tensor.extent):
            raise UnsupportedModel(_MIXES)
        return tensor

    def _token_by_token(self, node: Node, op: Op, inputs: list[_Tensor]) -> _Tensor:
        shapes, result, forms = list(map(self._shape, node.inputs)), self._shape(node), set()

        def followed(index: int, axis: int) -> int:
            after = axis_after(op, shapes, result, index, axis)
            if after is None or result[after] != shapes[index][axis]:
                raise UnsupportedModel(_MIXES)
            return after

        for index, (x, shape) in enumerate(zip(inputs, shapes, strict=True)):
            after = {axis: followed(index, axis) for axis, n in enumerate(shape) if n == self._tokens or axis in x.axes}
            forms |= {(tuple(after[axis] for axis in x.axes), x.extent)} if x.axes else set()
        if len(forms) > 1:
            raise UnsupportedModel(_MIXES)
        axes, count = forms.pop() if forms else ((), 1)
        nodes = [x.node for x in inputs]
        if isinstance(op, Reshape | Expand):
            op = replace(op, shape=self._new_shape(node, axes, count))
        elif op.dims():
            raise UnsupportedModel("it computes with the length of the text")
        elif isinstance(op, Concat) and axes:
            nodes = [_repeated(x, axes[-1], count) for x in nodes]
        return _Tensor(make(op, *nodes), axes)

    def _across_tokens(self, node: Node, op: Op, inputs: list[_Tensor]) -> _Tensor | None:
        """The nodes that count or combine the tokens of a text. None for any other."""
        shape = self._shape(node.inputs[0]) if inputs else ()
        match op:
            case Iota(count) if count == self._tokens:
                return _Tensor(self._positions, (0,))
            case Function("sub" | "less" | "less_equal" | "equal" as function) if node.inputs[0].dtype == INT64:
                return self._by_distance(node, function) or self._is_within_text(node, function, inputs[1])
            case Attention():
                return self._attention(node, op, inputs)
            case SequencePool() if node.inputs[1] is self._offsets:
                return self._pooled(node, op, inputs[0], 0)
            case Reduce(kind, (axis,)) if shape[axis] == self._tokens and kind in _POOLS:
                counts = kind == "sum" and node.dtype == INT64 and build.scalar_of(inputs[0].node) == 1
                if counts and self._shape(node)[0] == 1:  # the texts will lie along that axis
                    return _Tensor(build.reshape(self._lengths, self._new_shape(node, (0,), self._texts)), (0,))
                return self._pooled(node, SequencePool(_POOLS[kind]), inputs[0], axis)
            case Gather(axis) if shape[axis] == self._tokens and (place := build.scalar_of(node.inputs[1])) in (0, -1):
                return self._pooled(node, SequencePool("last" if place else "first"), inputs[0], axis)
            case Slice(bounds) if any(bounds):
                return self._sliced(node, bounds, inputs[0])
            case Scan(axis, "sum", reverse=False) if shape[axis] == self._tokens and node.dtype == INT64:
                x = self._on_tokens(node.inputs[0], inputs[0], axis)
                earlier_texts = make(Gather(axis), make(replace(op, exclusive=True), x), self._starts)
                return _Tensor(build.apply("sub", make(op, x), earlier_texts), (axis,))
        return None

    def _on_tokens(self, old: Node, x: _Tensor, axis: int) -> Node:
        """A tensor whose only axis of tokens is `axis`, written out in full."""
        shape = self._shape(old)
        if x.axes not in ((), (axis,)) or shape[axis] != self._tokens or shape.count(self._tokens) > 1:
            raise UnsupportedModel(_MIXES)
        return _repeated(x.node, axis, self._tokens)

    def _pooled(self, node: Node, pool: SequencePool, x: _Tensor, axis: int) -> _Tensor:
        rows = self._on_tokens(node.inputs[0], x, axis)
        if rows.dtype != FLOAT32 or product(rows.shape[:axis]) != 1 or self._shape(node)[:1] != (1,):
            raise UnsupportedModel(_MIXES)
        y = make(pool, build.reshape(rows, (self._tokens, product(rows.shape[axis + 1 :]))), self._offsets)
        return _Tensor(build.reshape(y, self._new_shape(node, (0,), self._texts)), (0,))

    def _sliced(self, node: Node, bounds: Sequence[tuple[Size, Size, int] | None], x: _Tensor) -> _Tensor | None:
        """A slice along one axis that takes all tokens, the first or the last, or a row of a table for each."""
        (axis, (start, _, step)), *others = [(axis, chosen) for axis, chosen in enumerate(bounds) if chosen]
        before, after = self._shape(node.inputs[0])[axis], self._shape(node)[axis]
        if others or step != 1 or isinstance(start, Dim):
            return None
        if before == self._tokens and after == 1 and start in (0, -1):
            return self._pooled(node, SequencePool("last" if start else "first"), x, axis)
        if before == after:
            return x
        if after == self._tokens and start >= 0 and not x.axes:
            return _Tensor(make(Gather(axis), x.node, build.apply("add", self._positions, start)), (axis,))
        return None

    def _by_distance(self, node: Node, function: str) -> _Tensor | None:
        """The difference or the order of two positions."""
        ramp = difference_in(node)
        steps = {axis: step for axis, step in enumerate(ramp.steps if ramp else ()) if step != 0}
        if not ramp or list(steps.values()) not in ([1, -1], [-1, 1]):
            return None
        if isinstance(start := self._size(ramp.start), Dim) or any(self._shape(node)[i] != self._tokens for i in steps):
            return None
        *_, (last, sign) = steps.items()
        distances = np.arange(1 - self._most_tokens, self._most_tokens)
        shape = [-1 if axis == last else 1 for axis in range(node.rank)]
        gaps = constant((distances if sign == 1 else -distances).reshape(shape) + start)
        return _Tensor(build.apply(function, gaps, 0), tuple(steps))

    def _is_within_text(self, node: Node, function: str, limit: _Tensor) -> _Tensor | None:
        """ONNX Runtime's operators make their mask as `position < length`, which always holds."""
        ramp, lengths = ramp_of(node.inputs[0]), limit.node
        while lengths is not self._lengths and isinstance(lengths.op, Reshape | Cast) and lengths.dtype.itemsize >= 4:
            lengths = lengths.inputs[0]
        pairs = zip(ramp.steps, self._shape(node.inputs[0]), strict=True) if ramp and ramp.start == 0 else ()
        counts_tokens = [(step, size) for step, size in pairs if step != 0] == [(1, self._tokens)]
        if function == "less" and counts_tokens and lengths is self._lengths:
            return _Tensor(constant(np.ones(self._new_shape(node, (), 1), bool)))
        return None

    def _attention(self, node: Node, op: Attention, inputs: list[_Tensor]) -> _Tensor:
        queries, keys = node.rank - 2, node.rank - 1
        if op.tables or node.rank < 3:
            raise UnsupportedModel(_MIXES)
        operands = [self._on_tokens(old, x, queries) for old, x in zip(node.inputs[:3], inputs, strict=False)]
        tables: dict[TableName, Node] = {"offsets": self._offsets}
        for bias in inputs[3:]:
            if bias.axes not in ((), (queries, keys)) or not is_constant(bias.node) or set(bias.node.shape[:-3]) - {1}:
                raise UnsupportedModel("its mask depends on more than the distance between two tokens")
            by_head = value_of(bias.node).reshape(-1, *known(bias.node.shape[-1:]))
            distances = np.arange(by_head.shape[1]) - by_head.shape[1] // 2
            op, is_needed = with_window_of(op, by_head, distances)
            if is_needed:  # further keys take the table's ends, so those need not be repeated
                changes = distances[1:][(by_head[:, 1:] != by_head[:, :-1]).any(0)]
                table = by_head[:, abs(distances) <= abs(changes).max(initial=-1) + 1]
                tables = {"distances": build.expand(constant(table), (node.shape[-3], 1)), **tables}
        return _Tensor(Node(replace(op, tables=tuple(tables)), [*operands, *tables.values()]), (queries,))


def _repeated(x: Node, axis: int, count: Size) -> Node:
    return x if x.shape[axis] == count else build.expand(x, [count if i == axis else 1 for i in range(x.rank)])
