"""The geometry of a sliding window: its checks, its output's shape and its native form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from bytemill.binding.sizes import larger, smaller
from bytemill.errors import InvalidArgument
from bytemill.layers import checks
from bytemill.layers.checks import Arguments
from bytemill.tensors import Array, Shape

PerAxis = int | Sequence[int] | Array
AXES = 3  # of the native side, which puts unused ones first


def window_arguments(rank: int, strides: object, pads: object, dilations: object) -> dict[str, list[int]]:
    """The three arguments as full lists."""
    return {
        "strides": _spread("strides", strides, rank, 1),
        "pads": _spread("pads", pads, 2 * rank, 0),
        "dilations": _spread("dilations", dilations, rank, 1),
    }


def _spread(name: str, value: object, count: int, low: int) -> list[int]:
    # A list of one is a mistake where there are several axes; a bare number is not.
    counts = [count] if isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0 else [1, count]
    given = checks.integers(name, value, counts, low)
    return given if len(given) == count else given * count


def _three(values: Sequence[int], unused: int) -> list[int]:
    return [unused] * (AXES - len(values)) + list(values)


@dataclass(frozen=True)
class NativeWindow:
    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[int]
    pads_end: Sequence[int]
    ceil_mode: bool = False

    @classmethod
    def of(cls, kernel: Sequence[int], arguments: Arguments) -> Self:
        strides, dilations, pads = (tuple(arguments[name]) for name in ("strides", "dilations", "pads"))
        rank, ceil_mode = len(kernel), arguments.get("ceil_mode", False)
        return cls(tuple(kernel), strides, dilations, pads[:rank], pads[rank:], ceil_mode)

    def native(self) -> dict[str, list[int]]:
        """The fields of a `bm_window`."""
        return {
            "kernel": _three(self.kernel, 1),
            "stride": _three(self.strides, 1),
            "dilation": _three(self.dilations, 1),
        }

    def slide(self, shape: Shape, channels: int) -> tuple[Mapping[str, object], Shape]:
        """The fields of the `bm_extents` for an input of this shape, and the output's shape."""
        batch, *sizes, _ = shape
        outputs = [self._outputs(axis, size) for axis, size in enumerate(sizes)]
        extents = {"batch": batch, "input": _three(sizes, 1), "output": _three(outputs, 1)}
        extents |= {"pad": _three(self.pads, 0), "pad_end": _three(self.pads_end, 0)}
        return extents, (batch, *outputs, channels)

    def span(self, axis: int) -> int:
        return (self.kernel[axis] - 1) * self.dilations[axis] + 1

    def _outputs(self, axis: int, size: int) -> int:
        padded, stride = self.pads[axis] + size + self.pads_end[axis], self.strides[axis]
        # Under ceil_mode a last window may overhang the padding, even if it is the only one.
        room = padded - self.span(axis) + (stride - 1 if self.ceil_mode else 0)
        if room < 0:
            raise InvalidArgument(
                f"the kernel spans {self.span(axis)} on spatial axis {axis}, where x has {padded} with its padding; "
                "the kernel must fit in the padded input"
            )
        steps = room // stride
        if not self.ceil_mode:
            return steps + 1
        # That last window counts only if it starts before the input ends.
        return steps + smaller(larger(self.pads[axis] + size - steps * stride, 0), 1)
