"""Plans for pooling, over windows and over runs of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bytemill.binding import machine
from bytemill.binding.calibrated import scale_ratio
from bytemill.binding.plan import NATIVE_DTYPES, Plan
from bytemill.binding.product_forms import REAL, Quantization
from bytemill.binding.window import WHOLE_AXIS, Window
from bytemill.errors import InvalidArgument
from bytemill.tensors import Shape

SEQUENCE_MODES = ("sum", "average", "sqrt", "max", "first", "last")


@dataclass(frozen=True)
class Average:
    """How a pool takes the mean. Of the two quantizations, only the scales and zero points count."""

    count_padding: bool = False
    input: Quantization = REAL
    output: Quantization = REAL

    def factor(self) -> float:
        return float(scale_ratio("input_scale", self.input.scale, self.output.scale)[0])


@machine.standard_floats()  # the factor may be denormal
def plan_pool(
    window: Window, average: Average | None, shape: Shape, dtype: np.dtype[Any], isa: int | None = None
) -> Plan:
    """Without `average`, the maximum of each window."""
    sizes = shape[1:-1]
    window = _fitted(window, sizes)
    result = window.output_shape(shape, shape[-1])
    for axis, (size, outputs) in enumerate(zip(sizes, result[1:-1], strict=True)):
        if _misses_input(window, axis, size, outputs):
            raise InvalidArgument(
                f"a window holds no element of x on spatial axis {axis}, where x has {size}; "
                "the kernel, pads and dilations must put one in every window"
            )
    extents = window.extents(shape[0], sizes, result[1:-1])
    options = {"window": window.native(), "extents": extents, "channels": shape[-1], "type": NATIVE_DTYPES[dtype]}
    if average:
        options |= {"average": True, "count_padding": average.count_padding, "factor": average.factor()}
        options |= {"input_zero": average.input.zero_point, "output_zero": average.output.zero_point}
    return Plan("pool", options, result, dtype, isa)


@machine.standard_floats()  # pad_value may be denormal
def plan_sequence_pool(mode: str, pad_value: float, shape: Shape, offsets: int, isa: int | None = None) -> Plan:
    """`offsets` is the length of that input."""
    (rows, width), sequences = shape, sequence_count(offsets)
    options = {"mode": mode, "pad_value": pad_value, "rows": rows, "width": width, "sequences": sequences}
    return Plan("sequence_pool", options, (sequences, width), REAL.dtype, isa)


def sequence_count(offsets: Any) -> Any:
    """How many sequences so many offsets bound."""
    if offsets == 0:
        raise InvalidArgument("offsets is empty; it must hold 0 and then the end of each sequence")
    return offsets - 1


def _fitted(window: Window, sizes: Sequence[int]) -> Window:
    """Give each whole axis its size."""

    def where_whole(wholes: Sequence[int], others: Sequence[int]) -> tuple[int, ...]:
        return tuple(a if n == WHOLE_AXIS else b for n, a, b in zip(window.kernel * 2, wholes, others, strict=False))

    return replace(
        window,
        kernel=where_whole(sizes, window.kernel),
        dilations=where_whole([1] * len(sizes), window.dilations),
        pads=where_whole([0] * 2 * len(sizes), window.pads),
    )


def _misses_input(window: Window, axis: int, size: int, outputs: int) -> bool:
    pad, stride, dilation = window.pads[axis], window.strides[axis], window.dilations[axis]
    if not size or window.span(axis) <= pad or (outputs - 1) * stride - pad >= size:
        return True
    # A window's taps straddle the input if `start % dilation >= size`, so that adding `gap` raises the quotient.
    gap = dilation - size
    return gap > 0 and _quotient_sum(outputs, stride, gap - pad, dilation) > _quotient_sum(
        outputs, stride, -pad, dilation
    )


def _quotient_sum(count: int, step: int, first: int, divisor: int) -> int:
    """`sum((first + i * step) // divisor for i in range(count))`, in as many steps as Euclid's algorithm."""
    if not count:
        return 0
    whole = count * (count - 1) // 2 * (step // divisor) + count * (first // divisor)
    # What remains counts the lattice points under a line, which is the same with the axes swapped.
    height, rest = divmod(count * (step % divisor) + first % divisor, divisor)
    return whole + _quotient_sum(height, divisor, rest, step % divisor)
