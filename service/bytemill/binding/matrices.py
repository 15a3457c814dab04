"""Float32 matrices, wherever they lie within a tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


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
