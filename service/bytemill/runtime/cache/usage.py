"""Keeps a cache folder under its limit, by deleting the least recently used entries.

Listing the folder for every new entry would make N first loads cost N squared. So a process counts its own writes,
and lists the folder again only once they amount to a share of it. Until then it does not see what others wrote.
"""

import os
import threading
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

ENTRY, UNFINISHED = ".packed", ".packing"
# An empty file beside an entry, whose time is that of the last hit. The entry's own times must never change: to
# another process that has it mapped, that would look like a write.
_USED = ".used"
_ABANDONED_SECONDS = 3600
_COARSEST_TICK_NANOSECONDS = 2 * 10**9
_LISTING_SHARE = 1 / 16  # of the entries, or of the limit in bytes


class _Listed(NamedTuple):
    last_use: int
    size: int
    stem: str


def note_use(entry: Path) -> None:
    """Record a hit. In a folder that cannot be written, nothing is evicted either."""
    with suppress(OSError):
        entry.with_suffix(_USED).touch(0o600)
        set_time(entry.with_suffix(_USED))


def set_time(path: Path) -> None:
    """Date a file a moment ago. A write then changes its time, even within one tick of a file system's clock."""
    moment = time.time_ns() - _COARSEST_TICK_NANOSECONDS
    with suppress(OSError):
        os.utime(path, ns=(moment, moment))


def make_room(folder: Path, size: int, limit: int) -> None:
    """Evict until an entry of `size` bytes fits, and count it as written. Mapped entries outlive their deletion."""
    _usage_of(folder.absolute(), os.getpid()).make_room(size, limit)


class _Usage:
    """What this process knows of one folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._listed: list[_Listed] = []  # the least recently used last
        self._bytes = 0
        self._writes_since_listing = self._bytes_since_listing = 0

    def make_room(self, size: int, limit: int) -> None:
        with self._lock:
            self._writes_since_listing += 1
            self._bytes_since_listing += size
            if (
                self._writes_since_listing > len(self._listed) * _LISTING_SHARE
                or self._bytes_since_listing > limit * _LISTING_SHARE
                or not self._evict_to(limit - size)
            ):
                self._list()
                self._evict_to(limit - size)
            self._bytes += size

    def _evict_to(self, room: int) -> bool:
        """False if the last listing has too little left to evict."""
        while self._bytes > room and self._listed:
            last_use, size, stem = self._listed.pop()
            entry, used = self._folder / (stem + ENTRY), self._folder / (stem + _USED)
            if max(_modified(entry), _modified(used)) <= last_use:  # else it has been used since the listing
                entry.unlink(missing_ok=True)
                used.unlink(missing_ok=True)
                self._bytes -= size
        return self._bytes <= room

    def _list(self) -> None:
        found: dict[str, dict[str, os.stat_result]] = {ENTRY: {}, UNFINISHED: {}, _USED: {}}
        for file in list(os.scandir(self._folder)):
            stem, dot, ending = file.name.rpartition(".")
            if dot + ending in found:
                with suppress(FileNotFoundError):  # another process is at work too
                    found[dot + ending][stem] = file.stat(follow_symlinks=False)
        for stem in found[_USED].keys() - found[ENTRY].keys():
            (self._folder / (stem + _USED)).unlink(missing_ok=True)
        listed = [
            _Listed(max(status.st_mtime_ns, found[_USED].get(stem, status).st_mtime_ns), status.st_size, stem)
            for stem, status in found[ENTRY].items()
        ]
        self._listed, self._bytes = sorted(listed, reverse=True), sum(entry.size for entry in listed)
        self._writes_since_listing = self._bytes_since_listing = 0
        for stem, status in found[UNFINISHED].items():
            if time.time() - status.st_mtime > _ABANDONED_SECONDS:
                (self._folder / (stem + UNFINISHED)).unlink(missing_ok=True)
            else:
                self._bytes += status.st_size


@lru_cache(maxsize=16)
def _usage_of(folder: Path, process: int) -> _Usage:
    """One for all the PackedCaches of a folder. A forked child makes its own, since the lock may have been held."""
    return _Usage(folder)


def _modified(path: Path) -> int:
    try:
        return path.lstat().st_mtime_ns
    except FileNotFoundError:
        return 0
