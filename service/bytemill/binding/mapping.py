"""Files mapped into memory. Python's own mmap holds a descriptor for each, which hundreds of models would use up."""

import os
from pathlib import Path

import numpy as np

from bytemill._native import ffi, lib
from bytemill.tensors import Array


def map_file(path: Path) -> Array:
    """A file's bytes, read-only and shared with other processes, until the last view of them goes."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        size = os.fstat(descriptor).st_size
        if not size:
            return np.empty(0, np.uint8)
        address = lib.bm_file_map(descriptor, size)
        if not address:
            raise OSError(ffi.errno, os.strerror(ffi.errno), str(path))
    finally:
        os.close(descriptor)
    owner = ffi.gc(address, lambda address: lib.bm_file_unmap(address, size))
    return np.frombuffer(memoryview(ffi.buffer(owner, size)).toreadonly(), np.uint8)
