"""Plans that read and write float32 matrices wherever they lie within a tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bytemill._native import lib
from bytemill.binding import machine
from bytemill.binding.plan import Plan
from bytemill.tensors import Shape


@dataclass(frozen=True)
class Matrices:
    """A `bm_matrices`, with the size of one matrix. `loops` has a count and a stride for each leading axis."""

    loops: Sequence[tuple[int, int]]
    offset: int
    rows: int
    columns: int
    row_stride: int
    column_stride: int

    @property
    def count(self) -> int:
        return math.prod(count for count, _ in self.loops)

    def fields(self) -> dict[str, object]:
        return {
            "rank": len(self.loops),
            "counts": [count for count, _ in self.loops],
            "strides": [stride for _, stride in self.loops],
            "offset": self.offset,
            "row_stride": self.row_stride,
            "column_stride": self.column_stride,
        }


def plan_matmul(a: Matrices, b: Matrices, y: Matrices, shape: Shape, as_integers: bool) -> Plan:
    """`y` lies within an output of `shape`."""
    options = {"count": y.count, "rows": y.rows, "depth": a.columns, "columns": y.columns, "as_integers": as_integers}
    layouts = {"a": a.fields(), "b": b.fields(), "y": y.fields()}
    dtype = np.dtype(np.int32 if as_integers else np.float32)
    return Plan(lib.bm_matmul_plan, options | layouts, machine.native_isa(), output_shape=shape, output_dtype=dtype)
