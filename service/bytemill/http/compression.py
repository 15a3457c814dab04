"""gzip and deflate: inflating a request in bounded pieces, and compressing a reply where that pays."""

import zlib
from collections.abc import Iterator
from typing import Self

from bytemill.errors import InvalidArgument

_GZIP, _ZLIB = 16 + zlib.MAX_WBITS, zlib.MAX_WBITS
_FORMATS = {b"gzip": _GZIP, b"x-gzip": _GZIP, b"deflate": _ZLIB}
_PIECE_BYTES = 256 * 1024
_WORTH_COMPRESSING = 1024
_SAMPLES, _SAMPLE_BYTES = 4, 1024
# zlib takes 30 ms for a megabyte of floats, binary or text, which a gigabit link sends in 8 ms. It is quick enough to
# gain only on data that shrinks a lot, such as masks and sparse rows.
_WORTHWHILE_RATIO = 4


class Inflater:
    """Inflates one body."""

    def __init__(self, coding: bytes) -> None:
        self._coding = coding
        self._stream = zlib.decompressobj(_FORMATS[coding])

    @classmethod
    def for_coding(cls, header: bytes) -> Self | None:
        """The inflater for a `Content-Encoding`, or None if the body is plain."""
        coding = header.lower()
        if coding in (b"", b"identity"):
            return None
        if coding not in _FORMATS:
            raise InvalidArgument(f"Content-Encoding is {header[:40].decode('latin-1')!r}, but must be gzip or deflate")
        return cls(coding)

    def feed(self, data: bytes) -> Iterator[bytes]:
        """What the next bytes inflate to, in pieces small enough to check against a limit."""
        more = bool(data)
        while more:
            if self._stream.eof:  # gzip files may be joined end to end
                self._stream = zlib.decompressobj(_FORMATS[self._coding])
            try:
                piece = self._stream.decompress(data, _PIECE_BYTES)
            except zlib.error as error:
                raise self._damaged(str(error).rpartition(": ")[2]) from None
            yield piece
            data = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            more = bool(data) or (len(piece) == _PIECE_BYTES and not self._stream.eof)

    def finish(self) -> None:
        """Refuse a body that stopped short."""
        if not self._stream.eof:
            raise self._damaged("it ends early")

    def _damaged(self, reason: str) -> InvalidArgument:
        return InvalidArgument(f"the body is not the {self._coding.decode()} that Content-Encoding says: {reason}")


def reply_coding(accepted: bytes | None, body: bytes) -> bytes | None:
    """The coding for a reply, if `Accept-Encoding` names one alone, and either it pays or the client takes no other.

    Most libraries offer a list unasked, and Go's and OkHttp offer gzip alone.
    """
    if accepted is None or len(body) < _WORTH_COMPRESSING:
        return None
    coding, _, others = accepted.replace(b" ", b"").partition(b",")
    if coding not in (b"gzip", b"deflate"):
        return None
    return coding if others == b"identity;q=0" or (not others and _shrinks_well(body)) else None


def _shrinks_well(body: bytes) -> bool:
    step = max(len(body) // _SAMPLES, _SAMPLE_BYTES)
    sample = b"".join(body[start : start + _SAMPLE_BYTES] for start in range(0, len(body), step))
    return len(zlib.compress(sample, 1)) * _WORTHWHILE_RATIO <= len(sample)


def compress(body: bytes, coding: bytes) -> bytes:
    """At the fastest level."""
    return zlib.compress(body, 1, _FORMATS[coding])
