"""Telling an image file from other bytes. This needs no image library."""

import base64
import binascii
import re
from typing import Literal, cast

from bytemill.errors import InvalidArgument

Format = Literal["JPEG", "PNG", "WebP", "AVIF", "HEIC", "TIFF", "GIF", "BMP"]

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif"),
    *(".heic", ".heif", ".hif", ".tif", ".tiff", ".gif", ".bmp"),
)

# A model may take texts too, so none of these fits a text.
_STARTS: dict[Format, bytes] = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WebP": rb"RIFF....WEBP",
    "AVIF": rb"\0...ftyp(?:m[is]f1(?:....){1,6})?avi[fs]",  # after a general brand, it is among the compatible ones
    "HEIC": rb"\0...ftyp(?:he[iv].|m[is]f1)",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "GIF": rb"GIF8[79]a.{0,6}[\0-\x08]",
    "BMP": rb"BM.{12}[\x0c-\x7c]\0\0\0",
}
_ANY_START = re.compile(b"|".join(b"(?P<%b>%b)" % (name.encode(), start) for name, start in _STARTS.items()), re.DOTALL)
_BASE64_START = re.compile(rb"(?:data:[\w/.+-]{0,60};base64,)?(?=((?:[\w+/-]{4}){1,16}))")
_OTHER_STARTS = {
    rb"%PDF": "a PDF file",
    rb"https?://": "a URL, which is never fetched",
    rb"--[-\w]{1,70}\r\n": "a multipart form (with curl, use --data-binary @FILE in place of -F)",
    rb"\x89PNG": "a PNG file that was sent as text (with curl, use --data-binary in place of -d)",
    rb"(?i)[^\0]{1,300}(%b)\Z" % "|".join(map(re.escape, SUFFIXES)).encode(): "a file's name",
    rb"\s*[{\[]": "JSON",
    rb"\Z": "empty",
}


def format_of(content: bytes) -> Format | None:
    return cast(Format, found.lastgroup) if (found := _ANY_START.match(content)) else None


def looks_like_image(content: bytes) -> bool:
    """Whether these bytes start as an image file does."""
    return format_of(content) is not None


def looks_like_encoded_image(content: bytes) -> bool:
    """Whether they start as such a file does in base64, or in a `data:` URI."""
    return _base64_start(content) is not None


def _base64_start(content: bytes) -> int | None:
    start = _BASE64_START.match(content)
    return start.end() if start and looks_like_image(base64.urlsafe_b64decode(start[1])) else None


def file_in(value: object, title: str) -> tuple[bytes, Format]:
    """The file that one element of an input holds: as it is or, since JSON cannot carry bytes, in base64."""
    if not isinstance(value, bytes | bytearray | memoryview | str):
        raise InvalidArgument(f"{title} is of type {type(value).__name__}; it must be the bytes of an image file")
    content = value.encode(errors="replace") if isinstance(value, str) else bytes(value)
    if (start := _base64_start(content)) is not None:
        try:
            content = base64.b64decode(content[start:] + b"==", altchars=b"-_")
        except binascii.Error:
            raise InvalidArgument(f"{title} is not valid base64") from None
    if name := format_of(content):
        return content, name
    found = next((what for start, what in _OTHER_STARTS.items() if re.match(start, content[:400], re.DOTALL)), None)
    raise InvalidArgument(
        f"{title} is {found or 'not an image'}; it must be the bytes of a file, plain or in base64, in one of the "
        f"formats {', '.join(_STARTS)}"
    )
