"""How much memory the process may use, and giving freed memory back to the system."""

import ctypes
import gc
import os
import resource
from contextlib import suppress

from bytemill.binding.machine import cgroup_folders

_LIBC = ctypes.CDLL(None)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LOADS_BETWEEN_FREEZES, _FREEZES_BETWEEN_THAWS = 64, 256


def memory_limit() -> int:
    """The smallest of the machine's memory, the cgroup's limit and the process's own."""
    limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        if (own := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limit = min(limit, own)
    for folder in cgroup_folders("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # no such file, or "max"
                limit = min(limit, int((folder / name).read_text()))
    return limit


def tune_allocator() -> None:
    """Make glibc reuse request-sized blocks without page faults, and keep nothing larger.

    By default its thresholds follow the largest block ever freed, and each thread hoards its own heap.
    """
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.mallopt(_M_ARENA_MAX, 1)
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 4 * 2**20)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 32 * 2**20)


def return_free_memory() -> None:
    """Hand glibc's free pages back, as after parsing a model."""
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)


class CollectorRelief:
    """Keeps Python's garbage collector from walking every model in memory.

    A full collection stops all requests, and with 5,000 models it takes half a second. So once there are many, their
    objects are frozen, which the collector skips. An evicted model is still freed at once, by its reference counts.
    A frozen object that ends up in a cycle is not, so at long intervals everything is thawed and collected.
    """

    def __init__(self) -> None:
        self._loads = self._freezes = 0

    def after_load(self, models_in_memory: int) -> None:
        """Note that one more model has been loaded."""
        self._loads += 1
        if min(self._loads, models_in_memory) >= _LOADS_BETWEEN_FREEZES:
            self._loads, self._freezes = 0, self._freezes + 1
            if self._freezes % _FREEZES_BETWEEN_THAWS == 0:
                gc.unfreeze()
            gc.collect()
            gc.freeze()
