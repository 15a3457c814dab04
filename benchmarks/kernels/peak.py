"""The core's arithmetic limit, as one more contender, so that it drifts with the others."""

import ctypes
import functools
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import bytemill

from ..timing import Contender

ROUNDS = 20_000
LOOPS = {
    ("Gop/s", "avx512vnni"): "vnni_512",
    ("Gflop/s", "avx512vnni"): "fma_512",
    ("Gflop/s", "avx512"): "fma_512",
    ("Gflop/s", "avx2"): "fma_256",
}


class Peak(NamedTuple):
    contender: Contender
    operations: int  # in one call


@functools.cache
def compiled_loops() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_suffix(".c"), Path(folder, "peak.so")
        compiler = os.environ.get("CC", "cc").split()
        subprocess.run([*compiler, "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        return ctypes.CDLL(str(library))


def peak_for(unit: str) -> Peak | None:
    """The loop that bounds work in this unit on the instruction set in use, if there is one."""
    name = LOOPS.get((unit, bytemill.isa()))
    if name is None:
        return None
    loop = compiled_loops()[name]
    loop.argtypes, loop.restype = [ctypes.c_int64], ctypes.c_int64
    return Peak(Contender(lambda: loop(ROUNDS)), loop(ROUNDS))
