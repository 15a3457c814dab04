"""Files mapped into memory, which can tell whether they still hold what they did.

Python's own mmap would hold a descriptor for each file, and die of SIGBUS when one is truncated.
native/runtime/mapped_files/ has the other half.
"""

import errno
import mmap
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from time import monotonic

import numpy as np

from bytemill._native import ffi, lib
from bytemill.tensors import Array

# Linux takes a lease from a process that has not answered for 45 seconds, so one that is this old is confirmed first.
_REVIEW_SECONDS = 5
# Each private range splits the mapping, and a process may have only about 65,000 pieces. Smaller gaps are copied too.
_SMALLEST_SHARED_BYTES = 64 * 1024

_LEASED, _UNLEASED, _PRIVATE, _RESCUED = lib.BM_LEASED, lib.BM_UNLEASED, lib.BM_PRIVATE, lib.BM_RESCUED


class MappedFile:
    """A file's bytes, as `content`: read-only and shared with other processes, until the last view of them goes."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._name = os.fsencode(self.path)
        descriptor = os.open(self._name, os.O_RDONLY | os.O_NONBLOCK)
        try:
            self._status = os.fstat(descriptor)
            # An empty file cannot be mapped. Its one missing byte reads as a truncated file's would.
            self._native = native = lib.bm_mapping_open(descriptor, self._status.st_size or 1)
            if not native:
                raise OSError(ffi.errno, os.strerror(ffi.errno), str(path))
        finally:
            os.close(descriptor)
        owner = ffi.gc(native.address, lambda _: lib.bm_mapping_close(native))
        self.content: Array = np.frombuffer(memoryview(ffi.buffer(owner, self._status.st_size)).toreadonly(), np.uint8)
        self._stamp: tuple[int, ...] | None = _stamp(self._status)
        self._review_at = monotonic() + _REVIEW_SECONDS

    def lease(self) -> bool:
        """Make writers wait until this process has its own copy. False where the system does not allow that."""
        result: int = lib.bm_mapping_lease(self._native, self._name)
        if result == errno.EBUSY:
            raise ValueError("a program has it open for writing")
        return not result

    def copy_parts(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Without a lease: make these ranges of bytes private, so that no change to the file reaches them."""
        size = len(self.content)
        parts = [[0, 0]]
        for first, end in sorted((min(first, size), min(end, size)) for first, end in [*ranges, (size, size)]):
            end = min(end + -end % mmap.PAGESIZE, size)
            if first - parts[-1][1] < _SMALLEST_SHARED_BYTES:
                parts[-1][1] = max(parts[-1][1], end)
            elif end > first:
                parts.append([first - first % mmap.PAGESIZE, end])
        parts = [[first, end] for first, end in parts if end > first]
        if parts and not lib.bm_mapping_copy(self._native, parts, len(parts)):
            raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM), str(self.path))

    def is_current(self) -> bool:
        """Whether `content` is as it was and will stay watched. Once false, it stays false.

        This is on the path of every run. With a lease it makes no system call and keeps the GIL.
        """
        state: int = self._native.state
        if state == _LEASED:
            if monotonic() < self._review_at:
                return True
            lib.bm_mapping_review(self._native)
            self._review_at = monotonic() + _REVIEW_SECONDS
            return bool(self._native.state == _LEASED)
        if state != _UNLEASED:
            return bool(state == _PRIVATE)
        # A write sets the file's times before it changes a byte, so a run that saw new bytes then sees new times.
        with suppress(OSError):
            if _stamp(os.stat(self._name)) == self._stamp:  # noqa: PTH116
                return True
        self._stamp = None
        return False

    def was_rescued(self) -> bool:
        """Whether a program came to change the file, and `content` became a private copy before it could."""
        return bool(self._native.state == _RESCUED)

    def was_disturbed(self) -> bool:
        """Whether the file is known to have been written to, rather than deleted, replaced or left alone."""
        if self._native.state in (_RESCUED, lib.BM_SPOILED):
            return True
        now = self._status_by_name()
        return now is not None and _stamp(now) != _stamp(self._status)

    def delete(self) -> None:
        """Delete the file, unless another has taken its name."""
        if self._status_by_name():
            with suppress(OSError):
                self.path.unlink()

    def _status_by_name(self) -> os.stat_result | None:
        with suppress(OSError):
            if os.path.samestat(now := self.path.stat(), self._status):
                return now
        return None


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    """With the time of the last change of any kind, which `cp -p` cannot set back as it does the modification time."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
