"""A JPEG file, stripped to the segments that decide its pixels."""

import re
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from PIL.JpegImagePlugin import JpegImageFile

from bytemill.inputs.stripped_image import StrippedImage

_START, _END, _SCAN = 0xD8, 0xD9, 0xDA
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE, _LOSSLESS, _HUFFMAN = {0xC2, 0xC6, 0xCA, 0xCE}, {0xC3, 0xC7, 0xCB, 0xCF}, range(0xC0, 0xC8)
_APP0, _APP1, _APP14 = 0xE0, 0xE1, 0xEE
# These two say which colours the components are: each one's signature, and the length below which libjpeg ignores it.
_COLOUR_SEGMENTS = {_APP0: (b"JFIF\0", 14), _APP14: (b"Adobe", 12)}
_METADATA = {"exif": b"Exif\0\0", "xmp": b"http://ns.adobe.com/xap/1.0/\0"}

# Searching for a marker passes over padding, and over a scan's data with its escaped bytes and restart markers.
_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")
# Each scan of a progressive JPEG is a pass over the whole image, and may take only a few bytes. Encoders write a dozen.
_MOST_SCANS = 256

_END_MARKER = bytes([0xFF, _END])
# libjpeg reads up to 64 bits ahead. These are all ones, which is never a code, so they stand for almost no pixels.
_READ_AHEAD = b"\xff\0" * 8
# Past a marker, libjpeg reads zeros. This gives it other bits, whichever restart marker it expects next.
_NOISE = b"".join(bytes([*range(0xB5, 0xF5), 0xFF, restart]) for restart in [*range(0xD0, 0xD8)] * 2)


class _Segment(NamedTuple):
    """`whole` includes the marker, the length and the `body`. `end` is the position after it."""

    marker: int
    whole: memoryview
    end: int

    @property
    def body(self) -> memoryview:
        return self.whole[4:]


class StrippedJpeg(StrippedImage):
    decoder = JpegImageFile

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        kept: list[bytes | memoryview] = [content[:2]]
        frame = None
        for segment in self._segments(2):
            if _decides_pixels(segment):
                kept.append(segment.whole)
            if segment.marker in _FRAMES:
                frame = segment
            elif segment.marker == _APP1:
                for key, signature in _METADATA.items():
                    if segment.body[: len(signature)] == signature:
                        self.metadata.setdefault(key, segment.body[len(signature) :])
            elif segment.marker == _SCAN and frame:
                break
        else:
            raise ValueError("it ends before its pixels")
        self.head = b"".join(kept)
        self._frame, self._first_scan = frame, segment
        self.can_be_reduced = frame.marker not in _LOSSLESS
        self.has_several_scans = bool(self._all_parts() - self._parts_in(segment))

    def versions(self) -> Iterator[bytes]:
        """When a scan's data stops at a marker too soon, libjpeg silently leaves the rest of the picture grey."""
        pieces, has_end_marker = self._pieces()
        if not has_end_marker:  # if the decoder has all that it needs, then what follows makes no difference
            endings = [_NOISE + _END_MARKER, _END_MARKER]
        elif self._frame.marker in _HUFFMAN and not self.has_several_scans:
            endings = [_READ_AHEAD]  # such a file can do without the marker, and the decoder then reports a shortfall
        else:
            endings = [_END_MARKER]
        return (b"".join([*pieces, ending]) for ending in endings)

    def _pieces(self) -> tuple[list[bytes | memoryview], bool]:
        """The file as far as the last scan's data, and whether the end marker follows."""
        pieces: list[bytes | memoryview] = [self.head]
        scan, missing = self._first_scan, self._all_parts()
        for _ in range(_MOST_SCANS):
            following = _MARKER.search(self.content, scan.end)
            end = following.start() if following else len(self.content) - self.content.endswith(b"\xff")
            pieces.append(memoryview(self.content)[scan.end : end])
            if not (missing := missing - self._parts_in(scan)):
                return pieces, bool(following and following[0] == _END_MARKER)
            for scan in self._segments(end):
                if scan.marker == _END:  # an encoder may leave out a progressive file's finest detail
                    return pieces, True
                if _decides_pixels(scan):
                    pieces.append(scan.whole)
                if scan.marker == _SCAN:
                    break
            else:
                raise ValueError("its last scans are missing")
        raise ValueError("it has too many scans")

    def _all_parts(self) -> set[tuple[int, int]]:
        """What the scans must deliver: each of the 64 coefficients of each component."""
        return set(product(self._frame.body[6:18:3], range(64)))

    def _parts_in(self, scan: _Segment) -> set[tuple[int, int]]:
        """The coefficients that a scan completes. A progressive one has a range of them, down to some bit."""
        first, last, bits = scan.body[-3:]
        if self._frame.marker not in _PROGRESSIVE:
            first, last, bits = 0, 63, 0
        return set() if bits & 15 else set(product(scan.body[1:-3:2][:4], range(first, last + 1)))

    def _segments(self, position: int) -> Iterator[_Segment]:
        while found := _MARKER.search(self.content, position):
            self.count_segment()
            start, position = found.span()
            marker = found[0][1]
            if marker >= 0xC0 and marker not in (_START, _END):  # the others have no length
                position += max(int.from_bytes(self.content[position : position + 2]), 2)
            if position > len(self.content):
                return
            yield _Segment(marker, memoryview(self.content)[start:position], position)


def _decides_pixels(segment: _Segment) -> bool:
    if segment.marker in _COLOUR_SEGMENTS:
        signature, length = _COLOUR_SEGMENTS[segment.marker]
        return segment.body[: len(signature)] == signature and len(segment.body) >= length
    return 0xC0 <= segment.marker < _APP0
