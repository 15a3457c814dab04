"""Attention, over sequences without padding and over a padded batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bytemill.binding.attention import plan_attention
from bytemill.binding.matrices import plan_batched_attention
from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Description, Task, kernel_name
from bytemill.graph.ir.nodes import FLOAT32, Node, Op, Type
from bytemill.graph.primitives.on_matrices import OnMatrices
from bytemill.graph.sizes.dims import Size, Sizes, broadcast_shapes, known, may_equal, show


@dataclass(frozen=True, eq=False)
class SequenceAttention(Op):
    """(qkv, offsets[, position bias][, rotary]) -> for each token, what it gathers from the tokens of its sequence.

    qkv is [tokens, 3 * width], and the result [tokens, width]. docs/stored-format.md describes each input.
    """

    heads: int
    scale: float
    window: int = -1
    has_position_bias: bool = False
    has_rotary: bool = False

    def _tables(self, inputs: Sequence[Node]) -> tuple[Node | None, Node | None]:
        return inputs[2] if self.has_position_bias else None, inputs[-1] if self.has_rotary else None

    def infer(self, inputs: Sequence[Node]) -> Type:
        qkv, offsets = inputs[:2]
        width = qkv.shape[-1] if qkv.rank == 2 else None
        if not isinstance(width, int) or self.heads < 1 or not width or width % (3 * self.heads):
            raise InvalidArgument(f"qkv is {show(qkv.shape)}; it must be [tokens, 3 * {self.heads} heads * head size]")
        if offsets.rank != 1 or offsets.shape == (0,):
            raise InvalidArgument(f"offsets is {show(offsets.shape)}; it must hold 0 and then the end of each sequence")
        head_size = width // (3 * self.heads)
        bias, rotary = self._tables(inputs)
        if bias and (bias.rank != 2 or bias.shape[0] != self.heads or known(bias.shape)[1] % 2 == 0):
            raise InvalidArgument(f"position_bias is {show(bias.shape)}; it must be [{self.heads}, an odd number]")
        if rotary and (rotary.rank != 2 or rotary.shape[1] != head_size or head_size % 2):
            raise InvalidArgument(f"rotary is {show(rotary.shape)}; it must be [positions, {head_size}], an even width")
        return FLOAT32, (qkv.shape[0], width // 3)

    def mixes_rows(self, node: Node, index: int) -> bool:
        return True

    def lower(self, node: Node) -> Task:
        bias, rotary = (known(table.shape) if table else None for table in self._tables(node.inputs))
        sequences = known(node.inputs[1].shape)[0] - 1
        plan = plan_attention(known(node.shape), sequences, self.heads, self.scale, self.window, bias, rotary)
        return Task(plan, node.inputs)

    def describe(self, node: Node) -> Description:
        return Description(f"attention, {self.heads} heads", kernel_name("attention"), in_float=True)


@dataclass(frozen=True, eq=False)
class Attention(OnMatrices):
    """(queries, keys, values[, bias]) -> softmax(scale * queries @ keys.T + bias) @ values, all of one rank.

    The bias has a column for each key, and a row for each query or one for all. With `zero_for_nan`, a query whose
    softmax is NaN, as when every key is masked, gives zeros.
    """

    scale: float = 1.0
    zero_for_nan: bool = False

    def infer_result(self, shapes: Sequence[Sizes]) -> Type:
        queries, keys, values, *biases = shapes
        fits = may_equal(queries[-1], keys[-1]) and all(
            may_equal(keys[-2], n) for n in (values[-2], *(x[-1] for x in biases))
        )
        rows = broadcast_shapes(queries[:-1], (*keys[:-2], 1), (*values[:-2], 1), *(x[:-1] for x in biases))
        if not fits or not may_equal(rows[-1], queries[-2]) or len(set(map(len, shapes))) > 1:
            raise InvalidArgument(f"the operands of attention do not fit each other: {', '.join(map(show, shapes))}")
        return FLOAT32, (*rows, values[-1])

    def takes(self, index: int, row_stride: Size, column_stride: Size) -> bool:
        return column_stride == 1

    def lower(self, node: Node) -> Task:
        operands, y = self.matrices(node)
        operands[3:] = [replace(bias, row_stride=0) if bias.rows == 1 else bias for bias in operands[3:]]
        return Task(plan_batched_attention(operands, y, known(node.shape), self.scale, self.zero_for_nan), node.inputs)

    def describe(self, node: Node) -> Description:
        return Description("attention + mask" if node.inputs[3:] else "attention", kernel_name("attention"), True)
