"""A PNG file, stripped to the chunks that decide its pixels. An animation becomes its still image."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress

from PIL import Image
from PIL.PngImagePlugin import PngImageFile

from bytemill.inputs.stripped_image import StrippedImage

_SIGNATURE_BYTES = 8
_BEFORE_PIXELS, _TEXTS = (b"IHDR", b"PLTE", b"tRNS"), (b"tEXt", b"zTXt", b"iTXt")
_HEX_EXIF = "Raw profile type exif"  # as ImageMagick writes it
# The keywords of the texts that may hold an orientation, and their keys in Pillow's `info`.
_KEYWORDS = {b"exif": "exif", _HEX_EXIF.encode(): _HEX_EXIF, b"XML:com.adobe.xmp": "xmp"}
_MOST_TEXT_BYTES = 2**22

_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
# Each pass of an interlaced image: its first column and row, and its steps across and down.
_PASSES = (0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)
_BLOCK_BYTES = 2**12  # inflates to 4 MiB at most


class StrippedPng(StrippedImage):
    decoder = PngImageFile

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        view, start = memoryview(content), _SIGNATURE_BYTES
        self._before = [view[:start]]
        self._pixels: list[memoryview] = []
        self._texts: dict[str, tuple[bytes, memoryview]] = {}
        while (kind := content[start + 4 : start + 8]).isalpha() and kind != b"IEND":
            self.count_segment()
            length = int.from_bytes(content[start : start + 4])
            chunk = view[start : start + 12 + length]
            body, start = chunk[8 : 8 + length], start + len(chunk)
            if kind == b"IDAT":
                self._pixels.append(chunk)
            elif kind in _BEFORE_PIXELS:
                self._before.append(chunk)
            elif kind == b"eXIf":
                self.metadata["exif"] = body
            elif kind in _TEXTS and (keyword := bytes(body[:80]).partition(b"\0")[0]) in _KEYWORDS:
                self._texts[_KEYWORDS[keyword]] = kind, body[len(keyword) + 1 :]
        if not self._pixels:
            raise ValueError("it ends before its pixels")
        self.head = b"".join([*self._before, self._pixels[0][:8]])

    def info(self) -> dict[str, bytes | str]:
        texts: dict[str, bytes | str] = {}
        for key, (kind, body) in self._texts.items():
            with suppress(ValueError, zlib.error):
                text = _text_in(kind, bytes(body))
                texts[key] = text.decode("latin-1") if key == _HEX_EXIF else text
        return texts | super().info()

    def versions(self) -> Iterator[bytes]:
        yield b"".join([*self._before, *self._pixels])

    def check(self, decoded: Image.Image) -> None:
        """If the compressed stream closes after too few rows, Pillow silently leaves zeros in the others."""
        width, height, depth, colour, _, _, is_interlaced = struct.unpack_from(">IIBBBBB", self.head, 16)
        # The last row to be decoded has an odd number if the image is interlaced.
        last = height - 1 - (is_interlaced and height % 2)
        if last >= 0 and any(decoded.crop((0, last, width, last + 1)).tobytes()):
            return
        needed = 0
        for left, top, across, down in _PASSES if is_interlaced else [(0, 0, 1, 1)]:
            if bits := len(range(left, width, across)) * depth * _CHANNELS[colour]:
                needed += len(range(top, height, down)) * (1 + (bits + 7) // 8)
        stream = zlib.decompressobj()
        for chunk in self._pixels:
            body = chunk[8 : 8 + int.from_bytes(chunk[:4])]
            for start in range(0, len(body), _BLOCK_BYTES):
                needed -= len(stream.decompress(body[start : start + _BLOCK_BYTES], needed))
                if not needed:
                    return
                if stream.eof:
                    break
        raise ValueError("its last rows are missing")


def _text_in(kind: bytes, body: bytes) -> bytes:
    """The text of a chunk, from what follows its keyword."""
    is_compressed = kind == b"zTXt"
    if is_compressed:
        body = body[1:]
    elif kind == b"iTXt":
        is_compressed = body.startswith(b"\1")
        _language, _translated_keyword, body = body[2:].split(b"\0", 2)
    return zlib.decompressobj().decompress(body, _MOST_TEXT_BYTES) if is_compressed else body
