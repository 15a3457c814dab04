"""Max and average pooling."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from bytemill._native import lib
from bytemill.binding import machine
from bytemill.binding.plan import NATIVE_DTYPES, Plan
from bytemill.errors import InvalidArgument
from bytemill.layers import checks
from bytemill.layers.layer import Layer
from bytemill.layers.window import AXES, NativeWindow, PerAxis, window_arguments
from bytemill.tensors import Array, Shape, TensorSpec

POOL_TYPES = ("float32", *checks.BYTE_TYPES)
WHOLE_AXIS = -1


class _Pool(Layer):
    def __call__(self, x: Array, *, out: Array | None = None) -> Array:
        return self._run(x, None, out)

    def _describe(self) -> None:
        kernel, dtype = self.arguments["kernel"], np.dtype(self.arguments["input_dtype"])
        self._window, self._isa = NativeWindow.of(kernel, self.arguments), machine.native_isa()
        self._fields: dict[str, object] = {"type": NATIVE_DTYPES[dtype]}  # of bm_pool_options
        self.kernel_name = f"{self.op}_{machine.plain_isa()}"
        self.inputs = (TensorSpec("x", dtype, (-1,) * (len(kernel) + 2)),)
        self.output = TensorSpec("y", dtype, (-1, *(1 if size == WHOLE_AXIS else -1 for size in kernel), -1))

    def _plan(self, *shapes: Shape) -> Plan:
        (shape,) = shapes
        window = _fitted(self._window, shape[1:-1])
        extents, output_shape = window.slide(shape, shape[-1])
        for axis, (size, outputs) in enumerate(zip(shape[1:-1], output_shape[1:-1], strict=True)):
            if _misses_input(window, axis, size, outputs):
                raise InvalidArgument(
                    f"a window holds no element of x on spatial axis {axis}, where x has {size}; "
                    "the kernel, pads and dilations must put one in every window"
                )
        options = {"window": window.native(), **self._fields}
        arguments = options, extents, shape[-1], self._isa
        return Plan(lib.bm_pool_plan, *arguments, output_shape=output_shape, output_dtype=self.output.dtype)


class MaxPool(_Pool):
    """The maximum of each window, over 1 to 3 spatial axes. A kernel size of -1 is the whole axis."""

    op = "max_pool"

    def __init__(
        self,
        kernel: Sequence[int],
        *,
        input_dtype: DTypeLike = "float32",
        strides: PerAxis = 1,
        pads: PerAxis = 0,
        dilations: PerAxis = 1,
        ceil_mode: bool = False,
    ) -> None:
        dtype = checks.dtype_name("input_dtype", input_dtype, POOL_TYPES)
        self._adopt(_pool_arguments(kernel, strides, pads, dilations, ceil_mode) | {"input_dtype": dtype})


class AveragePool(_Pool):
    """The mean of each window, over 1 to 3 spatial axes. A kernel size of -1 is the whole axis."""

    op = "average_pool"

    @machine.standard_floats()
    def __init__(
        self,
        kernel: Sequence[int],
        *,
        input_dtype: DTypeLike = "float32",
        strides: PerAxis = 1,
        pads: PerAxis = 0,
        dilations: PerAxis = 1,
        ceil_mode: bool = False,
        count_include_pad: bool = False,
        input_scale: ArrayLike = 1.0,
        input_zero_point: ArrayLike = 0,
        output_scale: ArrayLike = 1.0,
        output_zero_point: ArrayLike = 0,
    ) -> None:
        arguments = _pool_arguments(kernel, strides, pads, dilations, ceil_mode)
        arguments |= checks.quantization("input", input_dtype, input_scale, input_zero_point, POOL_TYPES)
        arguments |= {
            "count_include_pad": checks.flag("count_include_pad", count_include_pad),
            "output_scale": checks.scale("output_scale", output_scale),
            "output_zero_point": checks.zero_point("output_zero_point", output_zero_point, arguments["input_dtype"]),
        }
        self._adopt(arguments)

    @machine.standard_floats()
    def _describe(self) -> None:
        super()._describe()
        arguments = self.arguments
        self._fields |= {
            "average": True,
            "count_padding": arguments["count_include_pad"],
            "input_zero": arguments["input_zero_point"],
            "output_zero": arguments["output_zero_point"],
            "factor": checks.ratio("input_scale", arguments["input_scale"], arguments["output_scale"]),
        }

    @machine.standard_floats()  # the factor may be denormal
    def _plan(self, *shapes: Shape) -> Plan:
        return super()._plan(*shapes)


def _pool_arguments(
    kernel: object, strides: object, pads: object, dilations: object, ceil_mode: object
) -> dict[str, Any]:
    sizes = checks.integers("kernel", kernel, range(1, AXES + 1), WHOLE_AXIS)
    if 0 in sizes:
        raise checks.refusal("kernel", sizes, "positive sizes, or -1 for a whole axis")
    window = window_arguments(len(sizes), strides, pads, dilations)
    return {"kernel": sizes, **window, "ceil_mode": checks.flag("ceil_mode", ceil_mode)}


def _fitted(window: NativeWindow, sizes: Sequence[int]) -> NativeWindow:
    """Give each whole axis its size."""

    def where_whole(wholes: Sequence[int], others: Sequence[int]) -> list[int]:
        return [a if size == WHOLE_AXIS else b for size, a, b in zip(window.kernel, wholes, others, strict=True)]

    zeros, ones = [0] * len(sizes), [1] * len(sizes)
    return replace(
        window,
        kernel=where_whole(sizes, window.kernel),
        dilations=where_whole(ones, window.dilations),
        pads=where_whole(zeros, window.pads),
        pads_end=where_whole(zeros, window.pads_end),
    )


def _misses_input(window: NativeWindow, axis: int, size: int, outputs: int) -> bool:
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
