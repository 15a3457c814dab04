"""A window that slides over a channels-last tensor: where it fits, and its native form."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bytemill.binding.sizes import smaller
from bytemill.errors import InvalidArgument

AXES = 3  # of the native side, which puts unused ones first
WHOLE_AXIS = -1
MAX_COUNT = 2**31 - 1  # of a kernel, stride, pad or dilation: products of two fit native arithmetic


@dataclass(frozen=True)
class Window:
    """Per spatial axis; `pads` has all beginnings, then all ends. A pool's kernel may be WHOLE_AXIS.

    Sizes and pads are ints. In a graph they may also be formulas, which are checked for each request.
    """

    kernel: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    pads: tuple[Any, ...] = ()
    dilations: tuple[int, ...] = ()
    ceil_mode: bool = False

    def span(self, axis: int) -> int:
        return (self.kernel[axis] - 1) * self.dilations[axis] + 1

    def output_shape(self, shape: Sequence[Any], channels: Any) -> tuple[Any, ...]:
        """A window of no axes takes any number of leading ones."""
        if not self.kernel:
            return (*shape[:-1], channels)
        return (shape[0], *(self._positions(axis, size) for axis, size in enumerate(shape[1:-1])), channels)

    def native(self) -> dict[str, list[int]]:
        """The fields of a `bm_window`."""
        return {
            "kernel": _three(self.kernel, 1),
            "stride": _three(self.strides, 1),
            "dilation": _three(self.dilations, 1),
        }

    def extents(self, batch: int, inputs: Sequence[int], outputs: Sequence[int]) -> dict[str, object]:
        """The fields of a `bm_extents`, for these spatial sizes."""
        if any(pad > MAX_COUNT for pad in self.pads):
            raise InvalidArgument(f"pads is {list(self.pads)}; each must be at most {MAX_COUNT}")
        rank = len(self.kernel)
        pads = {"pad": _three(self.pads[:rank], 0), "pad_end": _three(self.pads[rank:], 0)}
        return {"batch": batch, "input": _three(inputs, 1), "output": _three(outputs, 1), **pads}

    def _positions(self, axis: int, size: Any) -> Any:
        if self.kernel[axis] == WHOLE_AXIS:
            return 1
        stride, span, before, after = self.strides[axis], self.span(axis), *self.pads[axis :: len(self.kernel)]
        padded = size + before + after
        # Under ceil_mode a last window may overhang the padding, if it starts before the input ends.
        count = (padded - span + (stride - 1 if self.ceil_mode else 0)) // stride + 1
        if self.ceil_mode and (isinstance(count, int) or after != 0 or stride > span):
            count = self._smaller(count, (size + before - 1) // stride + 1)
        if isinstance(count, int) and count < 1:
            raise InvalidArgument(
                f"the kernel spans {span} on spatial axis {axis}, where x has {padded} with its padding; "
                "the kernel must fit in the padded input"
            )
        return count

    def _smaller(self, left: Any, right: Any) -> Any:
        return smaller(left, right)


def _three(values: Sequence[int], unused: int) -> list[int]:
    return [unused] * (AXES - len(values)) + list(values)
