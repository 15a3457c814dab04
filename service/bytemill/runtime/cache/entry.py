"""The bytes of a cache entry: a header, a table of where its arrays start, a JSON document, and the arrays.

Each part starts on a cache line. An entry is not synced to disk: its checksum catches whatever a crash leaves behind.
"""

import struct
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64

from bytemill.binding.plan import ALIGNMENT
from bytemill.tensors import Array

_MAGIC = b"bytemill"
_HEADER = struct.Struct("<8s32sQQII")  # magic, key, XXH3 of all that follows, bytes in all, arrays, document's bytes
_CHECKED_FROM = struct.calcsize("<8s32sQ")
_START = np.dtype("<u8")
_LAYOUT_BYTES = 4096  # packed weights start with their sizes and offsets, which take less than this


class Contents(NamedTuple):
    """What to store. The document finds each array by its offset, every one of which is `aligned`."""

    document: bytes
    arrays: Sequence[Array]


def aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT


def parts_of(key: bytes, contents: Contents) -> list[memoryview]:
    """The entry, in pieces to be written one after another."""
    arrays = [array.reshape(-1).view("u1").data for array in contents.arrays]
    first = _HEADER.size + aligned(len(arrays) * _START.itemsize) + aligned(len(contents.document))
    *starts, size = accumulate((aligned(array.nbytes) for array in arrays), initial=first)
    parts, sizes = [], (size, len(arrays), len(contents.document))
    for part in (np.array(starts, _START).view("u1").data, memoryview(contents.document), *arrays):
        parts += [part, memoryview(bytes(aligned(part.nbytes) - part.nbytes))]
    checksum = xxh3_64(_HEADER.pack(_MAGIC, key, 0, *sizes)[_CHECKED_FROM:])
    for part in parts:
        checksum.update(part)
    return [memoryview(_HEADER.pack(_MAGIC, key, checksum.intdigest(), *sizes)), *parts]


def layout_ranges(entry: Array) -> list[tuple[int, int]]:
    """The bytes that tell kernels where to read and write. Wrong values in the others only give wrong numbers."""
    *_, count, _ = _header(entry)
    return [(start, start + _LAYOUT_BYTES) for start in np.frombuffer(entry, _START, count, _HEADER.size).tolist()]


def verified(entry: Array, key: bytes) -> tuple[bytes, Array]:
    """The document, and a view of the arrays' bytes. Raises ValueError if the entry is not sound."""
    magic, own_key, checksum, size, count, document_bytes = _header(entry)
    if (magic, own_key) != (_MAGIC, key):
        raise ValueError("its header is not this model's")
    rest = entry[_HEADER.size + aligned(count * _START.itemsize) :]
    document = rest[:document_bytes].tobytes()  # before the checksum, which then vouches for the copy too
    if size != len(entry) or xxh3_64(entry[_CHECKED_FROM:].data).intdigest() != checksum:
        raise ValueError("its size or checksum is wrong")
    return document, rest[aligned(document_bytes) :]


def _header(entry: Array) -> tuple[bytes, bytes, int, int, int, int]:
    if len(entry) < _HEADER.size:
        raise ValueError(f"it has only {len(entry)} bytes")
    return _HEADER.unpack_from(entry.data)
