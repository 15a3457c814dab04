"""The window of a convolution or a pool in a graph, where sizes may be formulas."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from bytemill.binding import window
from bytemill.errors import InvalidArgument
from bytemill.graph.sizes.dims import Size, Sizes, formula, show


@dataclass(frozen=True)
class Window(window.Window):
    def output_shape(self, shape: Sequence[Size], channels: Size) -> Sizes:
        if not shape or (self.kernel and len(shape) != len(self.kernel) + 2):
            raise InvalidArgument(f"the input is {show(shape)}; it must have {len(self.kernel) + 2} axes")
        return super().output_shape(shape, channels)

    def words(self) -> tuple[str, list[str]]:
        """The kernel, such as "3x3", and the strides and dilations that are not 1."""
        kernel = "global" if set(self.kernel) == {window.WHOLE_AXIS} else "x".join(map(str, self.kernel))
        steps = (("stride", self.strides), ("dilation", self.dilations))
        return kernel, [
            f"{label} {'x'.join(str(value) for value, _ in groupby(values))}"
            for label, values in steps
            if max(values, default=1) > 1
        ]

    def _smaller(self, left: Size, right: Size) -> Size:
        return formula("min", left, right)
