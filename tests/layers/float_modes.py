"""Set this thread's SSE rounding and flush modes, as a careless library in the same process might."""

import ctypes
import ctypes.util
from contextlib import contextmanager

MODES = {"down": 0x2000, "up": 0x4000, "toward zero": 0x6000, "flush to zero": 0x8040}
MODE_BITS = 0xE040

libm = ctypes.CDLL(ctypes.util.find_library("m"))


class Environment(ctypes.Structure):
    """fenv_t on x86-64."""

    _fields_ = (("x87", ctypes.c_uint32 * 7), ("mxcsr", ctypes.c_uint32))


def environment():
    state = Environment()
    libm.fegetenv(ctypes.byref(state))
    return state


def current_mode():
    return environment().mxcsr & MODE_BITS


@contextmanager
def float_mode(name):
    usual, changed = environment(), environment()
    changed.mxcsr |= MODES[name]
    libm.fesetenv(ctypes.byref(changed))
    try:
        yield
    finally:
        libm.fesetenv(ctypes.byref(usual))
