"""Telling an image file from other bytes. This needs no image library."""

import base64
import binascii
import re
from typing import Literal

from bytemill.errors import InvalidArgument

Format = Literal["JPEG", "PNG", "WebP"]

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp")

_STARTS: dict[Format, re.Pattern[bytes]] = {
    "JPEG": re.compile(rb"\xff\xd8\xff"),
    "PNG": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "WebP": re.compile(rb"RIFF....WEBP", re.DOTALL),
}
_BASE64_START = re.compile(rb"(?:data:[\w/.+-]{0,60};base64,)?(?=/9j/|iVBORw|UklGR)")
_OTHER_STARTS = {
    rb"GIF8[79]a": "a GIF file",
    rb"II\*\0|MM\0\*": "a TIFF file",
    rb"BM....\0\0\0\0": "a BMP file",
    rb"....ftyp(hei|hev|mif1)": "a HEIC file",
    rb"....ftypavi": "an AVIF file",
    rb"%PDF": "a PDF file",
    rb"https?://": "a URL, which is never fetched",
    rb"--[-\w]{1,70}\r\n": "a multipart form (with curl, use --data-binary @FILE in place of -F)",
    rb"\x89PNG": "a PNG file that was sent as text (with curl, use --data-binary in place of -d)",
    rb"(?i)[^\0]{1,300}\.(jpe?g|png|webp)\Z": "a file's name",
    rb"\s*[{\[]": "JSON",
    rb"\Z": "empty",
}


def format_of(content: bytes) -> Format | None:
    return next((name for name, start in _STARTS.items() if start.match(content)), None)


def looks_like_image(content: bytes) -> bool:
    """Whether these bytes start as a JPEG, PNG or WebP file does."""
    return format_of(content) is not None


def looks_like_encoded_image(content: bytes) -> bool:
    """Whether they start as such a file does in base64, or in a `data:` URI."""
    return _BASE64_START.match(content) is not None


def file_in(value: object, title: str) -> tuple[bytes, Format]:
    """The file that one element of an input holds: as it is or, since JSON cannot carry bytes, in base64."""
    if not isinstance(value, bytes | bytearray | memoryview | str):
        raise InvalidArgument(f"{title} is of type {type(value).__name__}; it must be the bytes of an image file")
    content = value.encode(errors="replace") if isinstance(value, str) else bytes(value)
    if start := _BASE64_START.match(content):
        try:
            content = base64.b64decode(content[start.end() :] + b"==", altchars=b"-_")
        except binascii.Error:
            raise InvalidArgument(f"{title} is not valid base64") from None
    if name := format_of(content):
        return content, name
    found = next((what for start, what in _OTHER_STARTS.items() if re.match(start, content[:400], re.DOTALL)), None)
    raise InvalidArgument(
        f"{title} is {found or 'not an image'}; it must be the bytes of a JPEG, PNG or WebP file, plain or in base64"
    )
