"""gzip and deflate: inflating a request in bounded pieces, and compressing a reply where that pays."""

import asyncio
import zlib
from collections.abc import AsyncIterable, AsyncIterator

from bytemill.errors import InvalidArgument
from bytemill.serving.limits import Limit

_GZIP, _ZLIB = 16 + zlib.MAX_WBITS, zlib.MAX_WBITS
_FORMATS = {b"gzip": _GZIP, b"x-gzip": _GZIP, b"deflate": _ZLIB}
_PIECE_BYTES = 256 * 1024
_WORTH_COMPRESSING = 1024
_SAMPLES, _SAMPLE_BYTES = 4, 1024
# zlib takes 30 ms for a megabyte of floats, binary or text, which a gigabit link sends in 8 ms. It is quick enough to
# gain only on data that shrinks a lot, such as masks and sparse rows.
_WORTHWHILE_RATIO = 4


async def inflated(chunks: AsyncIterable[bytes], coding: bytes, limit: Limit) -> AsyncIterator[bytes]:
    """A body with this `Content-Encoding`, in pieces that are small enough to check against its limit."""
    if coding not in _FORMATS:
        raise InvalidArgument(f"Content-Encoding is {coding[:40].decode('latin-1')!r}, but must be gzip or deflate")
    stream, size = None, 0
    try:
        async for data in chunks:
            more = bool(data)
            while more:
                if stream is None or stream.eof:  # gzip files may be joined end to end
                    stream = zlib.decompressobj(_FORMATS[coding])
                piece = stream.decompress(data, _PIECE_BYTES)
                limit.check(size := size + len(piece), "the body, once inflated,")
                yield piece
                await asyncio.sleep(0)
                data = stream.unused_data if stream.eof else stream.unconsumed_tail
                more = bool(data) or (len(piece) == _PIECE_BYTES and not stream.eof)
        if stream and not stream.eof:
            raise zlib.error("it ends early")
    except zlib.error as error:
        reason = str(error).rpartition(": ")[2]
        raise InvalidArgument(f"the body is not the {coding.decode()} that Content-Encoding says: {reason}") from None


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
