"""The folder of packed models, which processes share through the page cache and anyone may delete.

An entry is a header, a JSON document and a run of aligned arrays. It is written under another name and then renamed,
and never changed. It is not synced: its checksum catches whatever a crash leaves behind.
"""

import hashlib
import logging
import os
import struct
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple, TypeVar

from xxhash import xxh3_64

from bytemill.binding import machine
from bytemill.binding.mapping import map_file
from bytemill.binding.plan import ALIGNMENT
from bytemill.errors import Error
from bytemill.tensors import Array

DEFAULT_MAX_BYTES = 4 * 2**30

_MAGIC = b"bytemill"
_HEADER = struct.Struct("<8s32sQQQ")  # magic, key, bytes in all, bytes of the document, XXH3 of all that follows
_ENTRY, _UNFINISHED = ".packed", ".packing"
_ABANDONED_SECONDS = 3600
_DAMAGE = (Error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError, struct.error)

_log = logging.getLogger("bytemill")
T = TypeVar("T")


class Contents(NamedTuple):
    """What to store. The document finds each array by its offset, every one of which is `aligned`."""

    document: bytes
    arrays: Sequence[Array]


def aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT


class PackedCache:
    """Packed models in `folder`, the least recently used of which go once it holds more than `max_bytes`."""

    def __init__(self, folder: str | os.PathLike[str], max_bytes: int = DEFAULT_MAX_BYTES) -> None:
        self.folder = Path(folder)
        self.max_bytes = max_bytes

    def get(self, digests: Sequence[str], decode: Callable[[bytes, Array], T]) -> T | None:
        """`decode(document, mapped bytes of the arrays)`, if there is a sound entry for files with these digests."""
        key = _key(digests)
        path = self._path(key)
        try:
            result = decode(*_verified(map_file(path), key))
        except OSError:
            return None
        except _DAMAGE as error:
            _log.warning("the cache entry %s is damaged or foreign, and will be rebuilt: %s", path, error)
            with suppress(OSError):
                path.unlink()
            return None
        with suppress(OSError):
            os.utime(path)
        return result

    def put(self, digests: Sequence[str], contents: Contents, decode: Callable[[bytes, Array], T]) -> T | None:
        """Store an entry and `get` it. Where that cannot be done, warn and return None."""
        if (written_meanwhile := self.get(digests, decode)) is not None:
            return written_meanwhile
        key, parts = _key(digests), list(_parts(contents))
        size = _HEADER.size + sum(part.nbytes for part in parts)
        if size > self.max_bytes:
            _log.warning("packing in memory: %d bytes are more than the cache's limit of %d", size, self.max_bytes)
            return None
        checksum = xxh3_64()
        for part in parts:
            checksum.update(part)
        header = _HEADER.pack(_MAGIC, key, size, len(contents.document), checksum.intdigest())
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            self._shrink_to(self.max_bytes - size)
            self._write(self._path(key), [memoryview(header), *parts])
        except OSError as error:
            _log.warning("packing in memory: cannot write to the cache folder %s: %s", self.folder, error.strerror)
            return None
        return self.get(digests, decode)

    def _path(self, key: bytes) -> Path:
        return self.folder / f"{key.hex()}{_ENTRY}"

    def _write(self, path: Path, parts: Sequence[memoryview]) -> None:
        descriptor, name = tempfile.mkstemp(_UNFINISHED, dir=self.folder)
        try:
            with open(descriptor, "wb") as file:  # noqa: PTH123
                file.writelines(parts)
            Path(name).replace(path)
        finally:
            Path(name).unlink(missing_ok=True)

    def _shrink_to(self, room: int) -> None:
        """A process that has mapped an entry keeps it, even once it is deleted."""
        entries = []
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):  # another process is at work too
                status = path.lstat()
                if path.suffix == _UNFINISHED and time.time() - status.st_mtime > _ABANDONED_SECONDS:
                    path.unlink()
                elif path.suffix == _UNFINISHED:
                    room -= status.st_size
                elif path.suffix == _ENTRY:
                    entries.append((status.st_mtime_ns, status.st_size, path))
        for _, size, path in sorted(entries, reverse=True):
            if (room := room - size) < 0:
                path.unlink(missing_ok=True)


@cache
def _release() -> str:
    return metadata.version("bytemill")


def _key(digests: Sequence[str]) -> bytes:
    """The release counts too, since an entry holds the graph as this release fuses it."""
    parts = (*digests, f"layout {machine.LAYOUT_VERSION}", machine.isa(), os.uname().machine, _release())
    return hashlib.sha256("\n".join(parts).encode()).digest()


def _parts(contents: Contents) -> Iterator[memoryview]:
    for part in (memoryview(contents.document), *(array.reshape(-1).view("u1").data for array in contents.arrays)):
        yield part
        yield memoryview(bytes(aligned(part.nbytes) - part.nbytes))


def _verified(entry: Array, key: bytes) -> tuple[bytes, Array]:
    magic, own_key, size, document_bytes, checksum = _HEADER.unpack_from(entry.data)
    if (magic, own_key) != (_MAGIC, key):
        raise ValueError("its header is not this model's")
    body = entry[_HEADER.size :]
    if size != len(entry) or xxh3_64(body.data).intdigest() != checksum:
        raise ValueError("its size or checksum is wrong")
    return body[:document_bytes].tobytes(), body[aligned(document_bytes) :]
