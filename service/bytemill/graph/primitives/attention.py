"""Attention over sequences without padding."""

from collections.abc import Sequence
from dataclasses import dataclass

from bytemill.binding.attention import plan_attention
from bytemill.errors import InvalidArgument
from bytemill.graph.dims import known, show
from bytemill.graph.lowering import Description, Task, kernel_name
from bytemill.graph.nodes import FLOAT32, Node, Op, Type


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
