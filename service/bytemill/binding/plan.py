"""A native plan and its life: made for fixed shapes, run many times, freed with its last reference."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bytemill._native import ffi, lib
from bytemill.binding import machine
from bytemill.errors import InvalidArgument, LimitExceeded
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

# Far past any real memory, and far enough below 2^63 that native size arithmetic cannot overflow.
MAX_ELEMENTS = 2**44


def check(status: int) -> None:
    """Raise the native library's last error, if `status` is one."""
    if status:
        error = LimitExceeded if status == lib.BM_NO_MEMORY else InvalidArgument
        raise error(ffi.string(lib.bm_last_error()).decode())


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


class Plan:
    """An operator fixed to its input shapes. `handle` is the `bm_plan *`.

    It is made by `create(*arguments, &handle)`, and keeps `keep` alive: whatever memory the native plan points into.
    """

    __slots__ = ("_keep", "handle", "nbytes", "output_bytes", "output_dtype", "output_shape", "scratch_bytes", "work")

    def __init__(
        self,
        create: Callable[..., int],
        *arguments: object,
        output_shape: Shape,
        output_dtype: np.dtype[Any],
        keep: object = None,
    ) -> None:
        check_size("the output", output_shape)
        machine.threads()  # settles the thread count that the native side plans for
        created = ffi.new("bm_plan **")
        check(create(*arguments, created))
        self.handle = ffi.gc(created[0], lib.bm_plan_destroy)
        cost = lib.bm_plan_get_cost(self.handle)
        self.output_shape = output_shape
        self.output_dtype = output_dtype
        self.scratch_bytes: int = cost.scratch_bytes
        self.nbytes: int = cost.plan_bytes
        self.work = int(cost.work)
        self.output_bytes = math.prod(output_shape) * output_dtype.itemsize
        self._keep = keep

    def new_output(self) -> Array:
        """Stores that straddle cache lines are slow, but for a small output aligning it costs more."""
        if self.output_bytes < 32 << 10:
            return np.empty(self.output_shape, self.output_dtype)
        return aligned_array(self.output_shape, self.output_dtype, self.output_bytes)
