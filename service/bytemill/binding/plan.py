"""A native plan and its life: made for fixed shapes, run many times, freed with its last reference."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bytemill._native import ffi, lib
from bytemill.binding import machine
from bytemill.binding.names import planner
from bytemill.binding.templates import Options
from bytemill.errors import Error, InvalidArgument, LimitExceeded
from bytemill.tensors import Array, Shape

NATIVE_DTYPES: dict[np.dtype[Any], int] = {
    np.dtype(np.uint8): lib.BM_U8,
    np.dtype(np.int8): lib.BM_I8,
    np.dtype(np.int32): lib.BM_I32,
    np.dtype(np.float32): lib.BM_F32,
    np.dtype(np.float16): lib.BM_F16,
    np.dtype(np.int64): lib.BM_I64,
    np.dtype(np.uint16): lib.BM_U16,
    np.dtype(np.int16): lib.BM_I16,
    np.dtype(np.uint32): lib.BM_U32,
    np.dtype(np.uint64): lib.BM_U64,
    np.dtype(np.float64): lib.BM_F64,
    np.dtype(np.bool): lib.BM_BOOL,
}
ALIGNMENT = 64
CONTIGUOUS_AND_ALIGNED = 0x101  # of NumPy's flags
# Stores that straddle cache lines are slow, but for a smaller output than this, aligning it costs more.
ALIGNED_OUTPUT_BYTES = 32 << 10

# Far past any real memory, and far enough below 2^63 that native size arithmetic cannot overflow.
MAX_ELEMENTS = 2**44


def native_error(status: int) -> Error:
    """The native library's last error on this thread."""
    error = LimitExceeded if status == lib.BM_NO_MEMORY else InvalidArgument
    return error(ffi.string(lib.bm_last_error()).decode())


def check(status: int) -> None:
    if status:
        raise native_error(status)


def check_size(name: str, shape: Shape) -> None:
    """Refuse a shape that no machine could hold."""
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise LimitExceeded(f"{name} would have shape {list(shape)}, which is past the limit of 2^44 elements")


def aligned_bytes(count: int) -> Array:
    """Uninitialized bytes that start on a cache line. NumPy asks for huge pages for large ones."""
    return aligned_array((count,), np.dtype(np.uint8), count)


def aligned_array(shape: Shape, dtype: np.dtype[Any], nbytes: int) -> Array:
    try:
        block = np.empty(nbytes + ALIGNMENT, np.uint8)
    except MemoryError:
        raise LimitExceeded(f"there is no memory for an array of {dtype}{list(shape)}") from None
    return np.ndarray(shape, dtype, block, lib.bm_bytes_to_alignment(ffi.from_buffer(block)))


def aligned_copy(values: Array) -> Array:
    copy = aligned_array(values.shape, values.dtype, values.nbytes)
    copy[...] = values
    return copy


def on_cache_line(values: Array) -> Array:
    """A constant as kernels read it: contiguous and, if it is large, aligned so that a row spans the fewest lines."""
    if values.nbytes < ALIGNED_OUTPUT_BYTES:
        return np.require(values, requirements=("C", "A"))
    return values if values.flags.c_contiguous and not values.ctypes.data % ALIGNMENT else aligned_copy(values)


class Plan:
    """An operator fixed to its input shapes. `handle` is the `bm_plan *` that `bm_<operator>_plan` makes.

    `templates.Options` says how to write the options, whose memory `keep` holds. If one is a traced size, the plan has
    a `template` in place of `handle`, `scratch_bytes`, `nbytes` and `work`. A program makes a native plan from it for
    each shape.
    """

    __slots__ = (
        "handle",
        "isa",
        "keep",
        "nbytes",
        "operator",
        "options",
        "output_bytes",
        "output_dtype",
        "output_shape",
        "scratch_bytes",
        "template",
        "work",
    )

    def __init__(
        self, operator: str, options: object, output_shape: Shape, output_dtype: np.dtype[Any], isa: int | None = None
    ) -> None:
        check_size("the output", output_shape)
        machine.threads()  # settles the thread count that the native side plans for
        native = Options(operator, options)
        self.operator, self.options, self.isa = operator, options, machine.native_isa() if isa is None else isa
        self.template, self.keep = native.template, native.keep
        self.output_shape = output_shape
        self.output_dtype = output_dtype
        self.output_bytes = math.prod(output_shape) * output_dtype.itemsize
        if self.template is None:
            created = ffi.new("bm_plan **")
            check(planner(operator)(self.isa, native.pointer, created))
            self.handle = ffi.gc(created[0], lib.bm_plan_destroy)
            cost = lib.bm_plan_get_cost(self.handle)
            self.scratch_bytes: int = cost.scratch_bytes
            self.nbytes: int = cost.plan_bytes
            self.work = int(cost.work)

    def run_once(self, inputs: Sequence[Array]) -> Array:
        """The result for these arrays, on scratch of its own. It is for folding constants, and makes no haste."""
        buffers = [ffi.from_buffer(np.require(x, requirements=("C", "A"))) for x in inputs]
        output, scratch = self.new_output(), aligned_bytes(self.scratch_bytes)
        check(lib.bm_plan_run(self.handle, buffers, ffi.from_buffer(output), ffi.from_buffer(scratch)))
        return output

    def new_output(self) -> Array:
        if self.output_bytes < ALIGNED_OUTPUT_BYTES:
            return np.empty(self.output_shape, self.output_dtype)
        return aligned_array(self.output_shape, self.output_dtype, self.output_bytes)
