"""Pooling over runs of rows."""

import numpy as np

from bytemill.binding import machine
from bytemill.binding.plan import Plan
from bytemill.binding.pools import SEQUENCE_MODES, plan_sequence_pool
from bytemill.layers import checks
from bytemill.layers.layer import Layer
from bytemill.tensors import Array, Shape, TensorSpec


class SequencePool(Layer):
    """Reduces rows `offsets[i]` to `offsets[i + 1]` of `x` to row `i`. An empty sequence gives `pad_value`."""

    op = "sequence_pool"
    call_names = ("x", "offsets")

    @machine.standard_floats()
    def __init__(self, mode: str, *, pad_value: float = 0.0) -> None:
        value = float(checks.floats("pad_value", pad_value)[0])
        self._adopt({"mode": checks.choice("mode", mode, SEQUENCE_MODES), "pad_value": value})

    def __call__(self, x: Array, offsets: Array, *, out: Array | None = None) -> Array:
        return self._run(x, offsets, out)

    def _prepare(self, index: int, value: object) -> Array:
        if index == 1:
            value = checks.tensor("offsets", value, ("int64", "int32")).astype(np.int64, copy=False)
        return super()._prepare(index, value)

    def _describe(self) -> None:
        self._isa = machine.native_isa()
        self.kernel_name = f"{self.op}_{machine.plain_isa()}"
        self.output = TensorSpec("y", np.dtype(np.float32), (-1, -1))
        self.inputs = (self.output._replace(name="x"), TensorSpec("offsets", np.dtype(np.int64), (-1,)))

    def _plan(self, *shapes: Shape) -> Plan:
        shape, (offsets,) = shapes
        return plan_sequence_pool(self.arguments["mode"], self.arguments["pad_value"], shape, offsets, self._isa)
