"""The bounded cache that threads share on a request's path."""

from collections.abc import Callable
from threading import Lock
from typing import TypeVar

from cachetools import FIFOCache

Key = TypeVar("Key")
Value = TypeVar("Value")


class SharedCache(FIFOCache[Key, Value]):
    """The newest `most_entries` values, or as many of them as fit in `most_bytes` by `bytes_of`.

    Read it as `cache[key]` and catch KeyError. A read changes nothing, so it needs no lock. Write with `keep`.
    """

    def __init__(
        self, most_entries: int, most_bytes: int | None = None, bytes_of: Callable[[Value], int] | None = None
    ) -> None:
        super().__init__(most_bytes or most_entries, bytes_of)
        self._most_entries = most_entries
        self._writing = Lock()

    def keep(self, key: Key, value: Value) -> Value:
        """Store the value if it fits and nobody else is writing. Waiting could hang the child of a fork for good."""
        if self.getsizeof(value) <= self.maxsize and self._writing.acquire(blocking=False):
            try:
                self[key] = value
                if len(self) > self._most_entries:
                    self.popitem()
            finally:
                self._writing.release()
        return value
