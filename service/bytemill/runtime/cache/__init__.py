"""The packed cache: a folder of compiled models, which processes map and share, and which anyone may delete."""

from bytemill.runtime.cache.entry import Contents, aligned
from bytemill.runtime.cache.folder import DEFAULT_MAX_BYTES, Entry, PackedCache

__all__ = ["DEFAULT_MAX_BYTES", "Contents", "Entry", "PackedCache", "aligned"]
