"""Max and average pooling."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from bytemill.binding import machine
from bytemill.binding.plan import Plan
from bytemill.binding.pools import Average, plan_pool
from bytemill.binding.window import AXES, WHOLE_AXIS
from bytemill.layers import checks
from bytemill.layers.layer import Layer
from bytemill.layers.window import PerAxis, window_arguments, window_of
from bytemill.tensors import Array, Shape, TensorSpec

POOL_TYPES = ("float32", *checks.BYTE_NAMES)


class PoolLayer(Layer):
    average: Average | None = None

    def __call__(self, x: Array, *, out: Array | None = None) -> Array:
        return self._run(x, None, out)

    def _describe(self) -> None:
        kernel, dtype = self.arguments["kernel"], np.dtype(self.arguments["input_dtype"])
        self.window, self._isa = window_of(kernel, self.arguments), machine.native_isa()
        self.kernel_name = f"{self.op}_{machine.plain_isa()}"
        self.inputs = (TensorSpec("x", dtype, (-1,) * (len(kernel) + 2)),)
        self.output = TensorSpec("y", dtype, (-1, *(1 if size == WHOLE_AXIS else -1 for size in kernel), -1))

    def _plan(self, *shapes: Shape) -> Plan:
        return plan_pool(self.window, self.average, shapes[0], self.output.dtype, self._isa)


class MaxPool(PoolLayer):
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


class AveragePool(PoolLayer):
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
        dtype = self.output.dtype
        ends = (checks.quantization_in(arguments, role, dtype) for role in ("input", "output"))
        self.average = Average(arguments["count_include_pad"], *ends)
        self.average.factor()  # refuses scales that lie too far apart


def _pool_arguments(
    kernel: object, strides: object, pads: object, dilations: object, ceil_mode: object
) -> dict[str, Any]:
    sizes = checks.integers("kernel", kernel, range(1, AXES + 1), WHOLE_AXIS)
    if 0 in sizes:
        raise checks.refusal("kernel", sizes, "positive sizes, or -1 for a whole axis")
    window = window_arguments(len(sizes), strides, pads, dilations)
    return {"kernel": sizes, **window, "ceil_mode": checks.flag("ceil_mode", ceil_mode)}
