"""The steps around a convolution that it can take over, so that they need no pass over memory of their own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from bytemill.binding.convolution import plan_fused
from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Task, laid_out_like
from bytemill.graph.ir.nodes import Node
from bytemill.graph.primitives.windows import Window
from bytemill.graph.sizes.dims import Sizes, known, may_equal, product, show
from bytemill.tensors import Array

Activation = Literal["gelu", "gelu_tanh", "silu", "hard_swish"]


@dataclass(frozen=True)
class Fusion:
    """A convolution's inputs are x and perhaps a residual. With `ranges`, x is never stored, and these stand for it:

    - one tensor for each range, which is the first channel that x takes from it and their count;
    - then, if there is an `input_clamp`, a scale and a shift for each channel of x, which come before that clamp.

    The activation comes after everything else that the layer does.
    """

    ranges: tuple[tuple[int, int], ...] = ()
    input_clamp: tuple[float, float] | None = None
    activation: Activation | None = None

    def residuals(self, inputs: Sequence[Node]) -> Sequence[Node]:
        return inputs[(len(self.ranges) or 1) + (2 if self.input_clamp else 0) :]

    def mixes_rows(self, node: Node, index: int) -> bool:
        if self.input_clamp and index - len(self.ranges) in (0, 1):  # every row reads the whole scale and shift
            return True
        return index == 0 and node.rank == 1  # the only axis of a vector is the one that is summed over

    def input_shape(self, inputs: Sequence[Node]) -> Sizes:
        first = inputs[0].shape
        if not self.ranges:
            return first
        for other in inputs[1 : len(self.ranges)]:
            if not all(map(may_equal, first[:-1], other.shape[:-1])):
                raise InvalidArgument(f"cannot join the channels of {show(first)} and {show(other.shape)}")
        return (*first[:-1], sum(count for _, count in self.ranges))

    def task(self, node: Node, packed: Array, window: Window) -> Task:
        """The step of `node`, whose weights are `packed`."""
        source, shape = known(node.inputs[0].shape), known(node.shape)
        batch = source[0] if window.kernel else product(source[:-1])
        spatial = slice(1, 1 + len(window.kernel))
        _, extents = window.native(known([batch])[0], source[spatial], shape[spatial])
        ranges = [[*bounds, x.shape[-1]] for bounds, x in zip(self.ranges, node.inputs, strict=False)]
        joined: dict[str, object] = {"range_count": len(ranges), "ranges": ranges}
        if self.input_clamp:
            joined |= {"normalizes": True, "low": self.input_clamp[0], "high": self.input_clamp[1]}
        plan = plan_fused(packed, extents, joined, self.activation, shape, node.dtype)
        return Task(plan, node.inputs, laid_out_like(node, self.residuals(node.inputs)))

    def words(self) -> list[str]:
        """For a step's description."""
        joins = "+ concat" if len(self.ranges) > 1 else "+ slice" if self.ranges and not self.input_clamp else ""
        return list(
            filter(None, [joins, self.input_clamp and "+ input norm", self.activation and f"+ {self.activation}"])
        )


UNFUSED = Fusion()
