"""The SHA-256 of a model's files, remembered while they stay unchanged, so that reloading does not read them."""

import hashlib
import os
import time
from contextlib import suppress
from io import BufferedReader

from bytemill.caches import SharedCache
from bytemill.graph.onnx.files import ModelFiles

# A file this young could change again within one tick of a coarse file system's clock.
_SETTLING_SECONDS = 2

_remembered: SharedCache[tuple[int, ...], str] = SharedCache(4096)


def digest_of(files: ModelFiles, location: str | None) -> str:
    with files.open(location) as file:
        return digest_of_file(file)


def digest_of_file(file: BufferedReader) -> str:
    status = os.fstat(file.fileno())
    identity = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    with suppress(KeyError):
        return _remembered[identity]
    settled = time.time() - status.st_ctime > _SETTLING_SECONDS
    digest = hashlib.file_digest(file, "sha256").hexdigest()
    return _remembered.keep(identity, digest) if settled else digest
