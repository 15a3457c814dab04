"""The SHA-256 of a model's files, remembered while they stay unchanged, so that reloading does not read them."""

import hashlib
import os
import time
from io import BufferedReader

from bytemill.graph.files import ModelFiles

_MAX_REMEMBERED = 4096
# A file this young could change again within one tick of a coarse file system's clock.
_SETTLING_SECONDS = 2

_remembered: dict[tuple[int, ...], str] = {}


def digest_of(files: ModelFiles, location: str | None) -> str:
    with files.open(location) as file:
        return digest_of_file(file)


def digest_of_file(file: BufferedReader) -> str:
    status = os.fstat(file.fileno())
    identity = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if digest := _remembered.get(identity):
        return digest
    settled = time.time() - status.st_ctime > _SETTLING_SECONDS
    digest = hashlib.file_digest(file, "sha256").hexdigest()
    if settled:
        if len(_remembered) >= _MAX_REMEMBERED:
            _remembered.clear()
        _remembered[identity] = digest
    return digest
