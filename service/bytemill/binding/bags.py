"""Plans for embedding bags, and the layout of a table's rows."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from bytemill.binding.plan import Plan, aligned_array
from bytemill.tensors import Array, Shape

BagMode = Literal["sum", "average", "max"]

_FORMATS = {32: "float32", 16: "float16", 8: "8_bits", 4: "4_bits"}

# For each size of code, the type of the scale and the bias that end a quantized row.
PARAMETER_TYPES: dict[int, np.dtype[Any]] = {8: np.dtype(np.float32), 4: np.dtype(np.float16)}


class Table(NamedTuple):
    """`bits` is the size of one element: 32 or 16 for floats, and 8 or 4 for codes."""

    rows: int
    width: int
    bits: int


def quantized_row_bytes(width: int, bits: int) -> int:
    return -(-width * bits // 8) + 2 * PARAMETER_TYPES[bits].itemsize


def new_quantized_table(rows: int, width: int, bits: int) -> Array:
    row_bytes = quantized_row_bytes(width, bits)
    return aligned_array((rows, row_bytes), np.dtype(np.uint8), rows * row_bytes)


def parameters_of(table: Array, bits: int) -> Array:
    """A view of each quantized row's scale and bias."""
    return table[:, -2 * PARAMETER_TYPES[bits].itemsize :].view(PARAMETER_TYPES[bits])


def write_rows(table: Array, bits: int, codes: Array, scale: Array, bias: Array) -> None:
    """Fill a quantized table from uint8 codes, and from a column of scales and one of biases."""
    if bits == 4:
        codes = np.pad(codes, ((0, 0), (0, codes.shape[1] % 2)))
        codes = codes[:, ::2] | codes[:, 1::2] << 4
    table[:, : codes.shape[1]] = codes
    parameters = parameters_of(table, bits)
    parameters[:, :1], parameters[:, 1:] = scale, bias


def plan_bags(
    table: Table,
    mode: BagMode,
    indices: int,
    bags: Shape,
    *,
    has_offsets: bool,
    has_weights: bool,
    wraps: bool = False,
    pad_value: float = 0.0,
) -> Plan:
    """`bm_bag_options` explains the arguments."""
    options = {
        "format": _FORMATS[table.bits],
        "mode": mode,
        "pad_value": pad_value,
        "rows": table.rows,
        "width": table.width,
        "indices": indices,
        "bags": math.prod(bags),
        "has_offsets": has_offsets,
        "has_weights": has_weights,
        "wraps": wraps,
    }
    return Plan("bag", options, (*bags, table.width), np.dtype(np.float32))
