"""The native pass that resizes and normalizes a decoded image."""

from typing import NamedTuple

from bytemill._native import ffi, lib
from bytemill.binding import machine
from bytemill.binding.plan import check
from bytemill.tensors import Array

WEIGHT_BITS: int = lib.BM_IMAGE_WEIGHT_BITS


class Taps(NamedTuple):
    """Along one axis, output `i` is the sum of the pixels from `first[i]` on, times `weights[i]`. Both are int32."""

    first: Array
    weights: Array


def resize_into(output: Array, pixels: Array, rows: Taps, columns: Taps, tables: Array, down_first: bool) -> None:
    """Fill a float32 view of `[channels, height, width]` from rows of uint32 pixels. The GIL is released meanwhile.

    `tables` is float32 `[channels, 256]`, and gives the output for each resized byte. The image is resized across and
    then down, or `down_first`, and is rounded to bytes after each.
    """
    assert output.shape == (len(tables), len(rows.first), len(columns.first))
    height, width = pixels.shape
    assert pixels.itemsize == 4 and int(rows.first[-1]) + rows.weights.shape[1] <= height
    assert int(columns.first[-1]) + columns.weights.shape[1] <= width
    pitches = width, 1
    if down_first:
        output, rows, columns, pitches = output.transpose(0, 2, 1), columns, rows, (1, width)
    steps = (stride // output.itemsize for stride in output.strides)
    job = (
        ffi.from_buffer("uint8_t[]", pixels),
        *pitches,
        len(tables),
        _native(columns),
        _native(rows),
        ffi.from_buffer("float[]", tables),
        ffi.cast("float *", output.ctypes.data),
        *steps,
    )
    check(lib.bm_prepare_image(machine.native_isa(), ffi.new("bm_image_job *", job)))


def _native(taps: Taps) -> tuple[object, ...]:
    return ffi.from_buffer("int32_t[]", taps.first), ffi.from_buffer("int32_t[]", taps.weights), *taps.weights.shape
