"""The digests of a model's files, remembered while they stay unchanged, so that reloading does not read them."""

import hashlib
import os
import time
from collections.abc import Callable
from contextlib import suppress
from io import BufferedReader
from typing import Any

from bytemill.caches import SharedCache
from bytemill.graph.onnx.files import ModelFiles

# A file this young could change again within one tick of a coarse file system's clock.
SETTLING_SECONDS = 2

_remembered: SharedCache[tuple[object, ...], str] = SharedCache(4096)


def digest_of(files: ModelFiles, location: str | None) -> str:
    with files.open(location) as file:
        return digest_of_file(file, hashlib.sha256)


def digest_of_file(file: BufferedReader, algorithm: Callable[[], Any]) -> str:
    status = os.fstat(file.fileno())
    identity = (algorithm, status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    with suppress(KeyError):
        return _remembered[identity]
    settled = time.time() - status.st_ctime > SETTLING_SECONDS
    digest = hashlib.file_digest(file, algorithm).hexdigest()
    return _remembered.keep(identity, digest) if settled else digest
