"""Arrays between inaccessible pages: a kernel that strays by one byte crashes the test."""

import ctypes
import math
import mmap

import numpy as np

PAGE = mmap.PAGESIZE
NO_ACCESS = 0
FILLER = 0xA5

libc = ctypes.CDLL(None, use_errno=True)
libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Guarded:
    """A filled buffer whose `array` touches a guard page at its "start" or at its "end"."""

    def __init__(self, shape, dtype, edge, alignment=1):
        size = math.prod(shape) * np.dtype(dtype).itemsize
        room = -(-size // PAGE) * PAGE
        self.pages = np.frombuffer(mmap.mmap(-1, PAGE + room + PAGE, mmap.MAP_PRIVATE), np.uint8)
        self.protect(0, PAGE, NO_ACCESS)
        self.protect(PAGE + room, PAGE, NO_ACCESS)
        self.room = self.pages[PAGE : PAGE + room]
        self.room[:] = FILLER
        start = 0 if edge == "start" else (room - size) // alignment * alignment
        self.array = self.room[start : start + size].view(dtype).reshape(shape)
        self.margins = self.room[:start], self.room[start + size :]

    def protect(self, offset, size, access):
        if size and libc.mprotect(self.pages.ctypes.data + offset, size, access):  # qemu refuses no bytes
            raise OSError(ctypes.get_errno(), "mprotect failed")

    def margins_are_untouched(self):
        return all((margin == FILLER).all() for margin in self.margins)


def read_only_copy(array, edge, alignment=1):
    """A guarded copy that the processor itself refuses to write to."""
    buffer = Guarded(array.shape, array.dtype, edge, alignment)
    buffer.array[...] = array
    buffer.protect(PAGE, buffer.room.size, mmap.PROT_READ)
    buffer.array.flags.writeable = False
    return buffer.array
