"""Finding, storing and replacing the cache's entries.

An entry is written under another name and then renamed. Bytemill never changes one, nor its times, but other programs
may: a restored backup, for one. An entry that has been written to is never trusted again, and is replaced.
"""

import logging
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from bytemill.binding.mapping import MappedFile
from bytemill.binding.plan import aligned_bytes
from bytemill.errors import Error
from bytemill.runtime.cache import usage
from bytemill.runtime.cache.entry import Contents, layout_ranges, parts_of, verified
from bytemill.runtime.cache.key import build_digest, key_of
from bytemill.tensors import Array

DEFAULT_MAX_BYTES = 4 * 2**30

_DAMAGE = (Error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)

_log = logging.getLogger("bytemill")
T = TypeVar("T")
Decoder = Callable[[bytes, Array], T]
"""Makes a value from an entry's document and the bytes of its arrays, of which it may keep views."""


@dataclass(frozen=True)
class Entry(Generic[T]):
    """A decoded entry. Its arrays lie in `file` or, if that is None, in this process's own memory."""

    value: T
    key: bytes
    file: MappedFile | None


class PackedCache:
    """Packed models in `folder`, the least recently used of which go once it holds more than `max_bytes`."""

    def __init__(self, folder: str | os.PathLike[str], max_bytes: int = DEFAULT_MAX_BYTES) -> None:
        self.folder = Path(folder)
        self.max_bytes = max_bytes
        self._build = build_digest()  # now, before an upgrade can replace the files of the code that is running

    def get(self, digests: Sequence[str], decode: Decoder[T]) -> T | None:
        """The value of `find`'s entry. Only a caller that holds the entry can learn of a later change to it."""
        entry = self.find(digests, decode)
        return entry.value if entry else None

    def put(self, digests: Sequence[str], contents: Contents, decode: Decoder[T]) -> T | None:
        """The value of `store`'s entry."""
        entry = self.store(digests, contents, decode)
        return entry.value if entry else None

    def key_for(self, digests: Sequence[str]) -> bytes:
        return key_of(digests, self._build)

    def find(self, digests: Sequence[str], decode: Decoder[T]) -> Entry[T] | None:
        """The entry for files with these digests, if there is a sound one."""
        key = self.key_for(digests)
        if entry := self._open(key, decode):
            usage.note_use(self._path(key))
        return entry

    def store(self, digests: Sequence[str], contents: Contents, decode: Decoder[T]) -> Entry[T] | None:
        """Write an entry, unless another process just has, and map it. Where that fails, warn and return None."""
        key = self.key_for(digests)
        return self._open(key, decode) or self._write(key, parts_of(key, contents), decode)

    def renew(self, key: bytes, file: MappedFile, decode: Decoder[T], *, shared: bool) -> Entry[T] | None:
        """The same entry, in place of a `file` that is no longer current. None if no sound copy of it is left.

        Unless it is to be `shared`, the result lies in private memory, where nothing can disturb it again.
        """
        if disturbed := file.was_disturbed():
            _log.warning("a program changed the cache entry %s while it was in use; replacing it", file.path)
            file.delete()
        if entry := self._open(key, decode):  # another process has replaced it already
            if shared:
                return entry
            file = entry.file or file
        content = file.content
        if not file.was_rescued():
            content = aligned_bytes(len(content))
            content[:] = file.content
        try:
            parts = verified(content, key)
        except _DAMAGE as error:
            _log.warning("the cache entry %s was damaged while in use, and will be rebuilt: %s", file.path, error)
            return None
        # An entry that was only deleted stays so. It may have been evicted, and writing it would evict another.
        stored = self._write(key, [content.data], decode) if shared and disturbed else None
        return stored or Entry(decode(*parts), key, None)

    def _path(self, key: bytes) -> Path:
        return self.folder / f"{key.hex()}{usage.ENTRY}"

    def _open(self, key: bytes, decode: Decoder[T]) -> Entry[T] | None:
        try:
            file = MappedFile(self._path(key))
            try:
                if not file.lease():
                    file.copy_parts(layout_ranges(file.content))
                return Entry(decode(*verified(file.content, key)), key, file)
            except _DAMAGE as error:
                _log.warning("the cache entry %s is damaged or foreign, and will be rebuilt: %s", file.path, error)
                file.delete()
        except OSError:
            pass
        return None

    def _write(self, key: bytes, parts: Sequence[memoryview], decode: Decoder[T]) -> Entry[T] | None:
        size = sum(part.nbytes for part in parts)
        if size > self.max_bytes:
            _log.warning("packing in memory: %d bytes are more than the cache's limit of %d", size, self.max_bytes)
            return None
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            usage.make_room(self.folder, size, self.max_bytes)
            descriptor, name = tempfile.mkstemp(usage.UNFINISHED, dir=self.folder)
            try:
                with open(descriptor, "wb") as file:  # noqa: PTH123
                    file.writelines(parts)
                usage.set_time(Path(name))
                Path(name).replace(self._path(key))
            finally:
                Path(name).unlink(missing_ok=True)
        except OSError as error:
            _log.warning("packing in memory: cannot write to the cache folder %s: %s", self.folder, error.strerror)
            return None
        return self._open(key, decode)
