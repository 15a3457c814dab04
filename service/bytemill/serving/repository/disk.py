"""Looking at the disk, without ever taking a failed look for an answer.

A path that does not exist is an answer. Any other failure raises Unreadable, where `os.path` and `pathlib` would
report a missing file: a server that has run out of descriptors must not conclude that its models are gone.
"""

import errno
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from bytemill.serving.errors import Unreadable

T = TypeVar("T")

_ABSENT = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG}
_DENIED = {errno.EACCES, errno.EPERM, errno.EISDIR}


class Denied(Unreadable):
    """The file itself forbids the look, so asking again will not help until someone changes it."""


def status_of(path: Path) -> os.stat_result | None:
    """What is at `path`, following links."""
    return _look(Path.stat, path)


def is_folder(path: Path) -> bool:
    status = status_of(path)
    return status is not None and stat.S_ISDIR(status.st_mode)


def is_file(path: Path) -> bool:
    status = status_of(path)
    return status is not None and stat.S_ISREG(status.st_mode)


def names_in(folder: Path) -> list[str]:
    """A folder's entries in order, without the hidden ones: ours, Kubernetes's, and rsync's unfinished files."""
    return sorted(name for name in _look(os.listdir, folder) or () if name[0] != ".")


def content_of(path: Path) -> bytes | None:
    return _look(Path.read_bytes, path)


def is_machine_failure(error: BaseException | None) -> bool:
    """Whether an error says nothing about the file: the descriptors are used up, say, or the disk did not answer."""
    return isinstance(error, OSError) and error.errno not in {None, *_ABSENT, *_DENIED}


def printable(name: str) -> str:
    """A file's name as text. The name itself need not be valid UTF-8."""
    return name.encode(errors="replace").decode()


def _look(function: Callable[[Path], T], path: Path) -> T | None:
    try:
        return function(path)
    except OSError as error:
        if error.errno in _ABSENT:
            return None
        kind = Denied if error.errno in _DENIED else Unreadable
        raise kind(f"the server cannot read {printable(path.name)!r}: {error.strerror}") from None
