"""Attention, over a padded batch or over sequences that lie end to end."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from bytemill.binding.attention import Scoring, pack_positions, plan_attention
from bytemill.binding.packed import PackedWeights
from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Listing, Planned, kernel_name
from bytemill.graph.ir.nodes import FLOAT32, Node, Op, Type
from bytemill.graph.primitives.on_matrices import OnMatrices
from bytemill.graph.sizes.dims import Dim, Size, Sizes, broadcast_shapes, depends_on, known, may_equal, show
from bytemill.tensors import Array

TableName = Literal["distances", "offsets", "rotary", "prefix", "shared"]


class Attention(OnMatrices):
    """(queries, keys, values[, bias], *tables) -> softmax(scale * queries @ keys.T + bias) @ values, all of one rank.

    The heads are axis -3. Query heads share a head of keys and values through a view that repeats it.

    The bias has a column for each key, and a row for each query or one for all. Where it is +infinity, the score
    becomes `fill`, if there is one. Query i sees the keys from i - `look_back` to i + `look_ahead`, so a causal mask
    looks ahead by 0. With `zero_for_nan`, a query whose softmax is NaN, as when every key is masked, gives zeros.

    `tables` names the last inputs, which come in this order:

    - distances, in place of the bias: [heads, 2 * radius + 1], by key - query. Further keys take its ends.
    - offsets: int64, 0 and then the end of each sequence among the rows. Each sequence attends only to itself.
    - rotary: [positions, head size], the cosines and then the sines of the angles by which queries and keys turn.
    - prefix: [tokens, width], the keys and values of tokens that sequences start with, and that have no rows here.
    - shared: int64, for each sequence, how many of the prefix's tokens it starts with.

    `positions` are DeBERTa's vectors for the distance between a query and a key, as `pack_positions` takes them.
    """

    scale: float = 1.0
    zero_for_nan: bool = False
    look_back: Size | None = None
    look_ahead: Size | None = None
    fill: float | None = None
    tables: tuple[TableName, ...] = ()
    precision: Literal["float32", "int16"] = "float32"
    positions: Array | PackedWeights | None = None
    position_radius: int = 0

    def matrix_count(self, inputs: Sequence[Node]) -> int:
        return len(inputs) - len(self.tables)

    def table(self, inputs: Sequence[Node], name: TableName) -> Node | None:
        return inputs[self.matrix_count(inputs) + self.tables.index(name)] if name in self.tables else None

    def infer_result(self, shapes: Sequence[Sizes]) -> Type:
        queries, keys, values, *biases = shapes
        fits = may_equal(queries[-1], keys[-1]) and all(
            may_equal(keys[-2], n) for n in (values[-2], *(x[-1] for x in biases))
        )
        rows = broadcast_shapes(queries[:-1], (*keys[:-2], 1), (*values[:-2], 1), *(x[:-1] for x in biases))
        if not fits or not may_equal(rows[-1], queries[-2]) or len(set(map(len, shapes))) > 1:
            raise InvalidArgument(f"the operands of attention do not fit each other: {', '.join(map(show, shapes))}")
        return FLOAT32, (*rows, values[-1])

    def infer(self, inputs: Sequence[Node]) -> Type:
        if self.tables:
            self._check_tables(inputs, (self.views[0].shape if self.views else inputs[0].shape))
        return super().infer(inputs)

    def _check_tables(self, inputs: Sequence[Node], queries: Sizes) -> None:
        heads, size = queries[-3] if len(queries) > 2 else 1, queries[-1]
        if (x := self.table(inputs, "offsets")) and (x.rank != 1 or x.shape == (0,)):
            raise InvalidArgument(f"offsets is {show(x.shape)}; it must hold 0 and then the end of each sequence")
        if (x := self.table(inputs, "distances")) and (x.shape[:-1] != (heads,) or known(x.shape)[1] % 2 == 0):
            raise InvalidArgument(f"position_bias is {show(x.shape)}; it must be [{heads}, an odd number]")
        if (x := self.table(inputs, "rotary")) and (x.shape[1:] != (size,) or known([size])[0] % 2 or 0 in x.shape):
            raise InvalidArgument(f"rotary is {show(x.shape)}; it must be [positions, {size}], an even width")
        shared, offsets = self.table(inputs, "shared"), self.table(inputs, "offsets")
        if shared and offsets and not (shared.rank == 1 and may_equal(shared.shape[0] + 1, offsets.shape[0])):
            raise InvalidArgument(f"shared is {show(shared.shape)}; it must have a number for each sequence")

    def mixes_rows(self, node: Node, index: int) -> bool:
        rows = node.shape[0]
        if isinstance(rows, Dim) and any(depends_on(limit, rows) for limit in (self.look_back, self.look_ahead)):
            return True
        return "offsets" in self.tables or index >= self.matrix_count(node.inputs) or super().mixes_rows(node, index)

    def takes(self, index: int, row_stride: Size, column_stride: Size) -> bool:
        return column_stride == 1

    def packed(self, node: Node) -> Op:
        if self.positions is None or isinstance(self.positions, PackedWeights):
            return self
        radius = self.positions.shape[1] // 2
        return replace(self, positions=pack_positions(self.positions, self.precision), position_radius=radius)

    def lower(self, node: Node) -> Planned:
        operands, y = self.matrices(node)
        operands[3:] = [replace(bias, row_stride=0) if bias.rows == 1 else bias for bias in operands[3:]]
        shapes = {name: known(x.shape) for name, x in zip(self.tables, node.inputs[len(operands) :], strict=True)}
        back, ahead = (None if limit is None else known([limit])[0] for limit in (self.look_back, self.look_ahead))
        plan = plan_attention(
            operands,
            y,
            known(node.shape),
            Scoring(self.scale, back, ahead, self.fill, self.zero_for_nan, self.precision),
            distances=shapes.get("distances"),
            sequences=shapes["offsets"][0] - 1 if "offsets" in shapes else None,
            rotary_positions=shapes["rotary"][0] if "rotary" in shapes else 0,
            positions=self.positions if isinstance(self.positions, PackedWeights) else None,
            position_radius=self.position_radius,
            prefix=shapes.get("prefix"),
        )
        return Planned(plan, node.inputs)

    def describe(self, node: Node) -> Listing:
        action = "attention + mask" if self.matrix_count(node.inputs) > 3 else "attention"
        if "offsets" in self.tables:
            action = f"attention, {self.operands(node.inputs)[0].shape[-3]} heads"
        if self.look_back is not None or self.look_ahead is not None:
            action += ", causal" if (self.look_back, self.look_ahead) == (None, 0) else ", windowed"
        action += ", disentangled" * (self.positions is not None)
        in_float = self.precision == "float32"
        return Listing(action, kernel_name("attention" if in_float else "attention_i16"), in_float)
