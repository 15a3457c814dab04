"""Whether a file has changed, and whether it has finished changing.

A copy that sets a file's size first leaves a model that loads at every moment, with zeros for the weights still to
come. Nothing marks the end of a copy, so a file counts as complete once it has been left alone for a while.
"""

import fcntl
import math
import os
import signal
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from bytemill.serving.repository.disk import status_of

QUIET_SECONDS = 1.0
# How long a copy may stall. A file that is open for writing, or has holes, must be left alone for this long.
_STALL_SECONDS = 30.0
# These refuse a lease unless their server has delegated the file, whoever has it open.
_NETWORK_FILE_SYSTEMS = {"nfs", "nfs4", "cifs", "smb3"}


class Stamp(NamedTuple):
    """One state of a file. `name` is relative to the model file's folder. An absent file has only its name."""

    name: str
    size: int = 0
    inode: int = 0
    changed_ns: int = 0

    @property
    def age(self) -> float:
        """The seconds since its last change. This is negative if the file system's clock is ahead of ours."""
        return time.time() - self.changed_ns / 1e9


def stamps_of(folder: Path, names: Iterable[str]) -> tuple[Stamp, ...]:
    """The present state of these files."""
    found = ((name, status_of(folder / name)) for name in names)
    return tuple(Stamp(name, s.st_size, s.st_ino, s.st_ctime_ns) if s else Stamp(name) for name, s in found)


def seems_stalled(path: Path, age: float, *, may_be_sparse: bool) -> bool:
    """Whether a file that has not changed for `age` seconds still looks like a copy in progress."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False  # the load opens it too, and reports why it cannot
    try:
        signs = _is_open_for_writing(descriptor) + (not may_be_sparse and _has_holes(descriptor))
    finally:
        os.close(descriptor)
    # Either sign alone can be innocent: a program may never close its file, and a file system may leave out zeros.
    return signs > 0 and age < (_STALL_SECONDS if signs == 1 else math.inf)


def _has_holes(descriptor: int) -> bool:
    try:
        return os.lseek(descriptor, 0, os.SEEK_HOLE) < os.fstat(descriptor).st_size
    except OSError:  # an empty file
        return False


def _is_open_for_writing(descriptor: int) -> bool:
    """Linux grants a read lease only on a file that no process is writing. Closing the descriptor ends the lease."""
    try:
        # A writer that arrives meanwhile raises this signal, which is ignored. The default, SIGIO, would kill us.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return _file_system_of(descriptor) not in _NETWORK_FILE_SYSTEMS
    except OSError:  # another user's file, or a file system without leases
        pass
    return False


def _file_system_of(descriptor: int) -> str | None:
    device = os.fstat(descriptor).st_dev
    wanted = f"{os.major(device)}:{os.minor(device)}"
    mounts = map(str.split, Path("/proc/self/mountinfo").read_text(errors="replace").splitlines())
    return next((fields[fields.index("-") + 1] for fields in mounts if fields[2] == wanted), None)
