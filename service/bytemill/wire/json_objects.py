"""A JSON object as Python objects, in memory that stays close to the size of its text."""

import io
import re
import reprlib
from typing import Any

import orjson

from bytemill.errors import InvalidArgument

# A request's JSON apart from numeric data and texts becomes Python objects, at up to 30 times its size.
MAX_OUTLINE_BYTES = 2**20

# The closing quote is optional, so that a string without one is not searched again from each quote inside it.
STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
KEY_END = re.compile(rb"\s{0,256}+:")

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_SHORT_BYTES, _NAME_BYTES, _PIECE_BYTES = 64, 1024, 2**16
# Part of a string that splits no character, no escape and no pair of surrogates.
_PIECE = re.compile(rb"(?:[^\\]{1,256}+[\x80-\xbf]{0,3}+|\\u[dD][89abAB]..\\u....|\\u....|\\.){1,256}+", re.DOTALL)


def parse_object(text: bytes) -> dict[str, Any]:
    """Parse a JSON object."""
    fields = _parse(text.removeprefix(_BYTE_ORDER_MARK))
    if not isinstance(fields, dict):
        raise InvalidArgument(f"the body is {reprlib.repr(fields)}, but must be a JSON object")
    return fields


def parse_texts(body: bytes) -> dict[str, Any]:
    """Parse a JSON object whose strings may be of any size. The rest is held to MAX_OUTLINE_BYTES.

    The long strings of a body past that size are given as UTF-8 bytes. As a `str`, a text with one emoji in it
    would take four bytes for each of its characters.
    """
    if len(body) <= MAX_OUTLINE_BYTES:
        return parse_object(body)
    outline: list[bytes] = []
    spans: list[tuple[int, int]] = []
    size = position = copied = 0
    for string in STRING.finditer(body):
        start, stop = string.span()
        size += start - position + 2
        position = stop
        if stop - start > _SHORT_BYTES and stop < len(body):
            if KEY_END.match(body, stop):
                size += stop - start
            else:  # its number stands in for it, written too long to be taken for a string that stays
                outline += body[copied:start], b'"%0*d"' % (_SHORT_BYTES, len(spans))
                spans.append((start + 1, stop - 1))
                copied = stop
        if size > MAX_OUTLINE_BYTES:
            break
    if size + len(body) - position > MAX_OUTLINE_BYTES:
        raise InvalidArgument(f"the JSON has more than {MAX_OUTLINE_BYTES} bytes besides its texts; send fewer")
    fields = parse_object(b"".join((*outline, body[copied:])))
    _put_back(fields, body, spans)
    return fields


def _put_back(fields: dict[str, Any], body: bytes, spans: list[tuple[int, int]]) -> None:
    containers: list[Any] = [fields]
    while containers:
        is_object = isinstance(container := containers.pop(), dict)
        for key, value in container.items() if is_object else enumerate(container):
            if isinstance(value, dict | list):
                containers.append(value)
            elif isinstance(value, str) and len(value) == _SHORT_BYTES:
                text = _utf_8(body, *spans[int(value)])
                container[key] = text.decode() if is_object and len(text) <= _NAME_BYTES else text


def _utf_8(body: bytes, start: int, stop: int) -> bytes:
    text = io.BytesIO()
    while start < stop:
        piece = _PIECE.match(body, start, stop) if stop - start > _PIECE_BYTES else None
        end = piece.end() if piece else stop
        text.write(_parse(b'"%b"' % body[start:end]).encode())
        start = end
    return text.getvalue()


def _parse(text: bytes) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        near = error.doc[max(0, error.pos - 20) : error.pos + 20]
        place = f" near {near!r}" if near else ""
        form = "Unicode" if "surrogate" in error.msg or "UTF-8" in error.msg else "JSON"
        raise InvalidArgument(f"the body is not valid {form}: {error.msg}{place}") from None
