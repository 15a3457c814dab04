"""An image file without the metadata that Bytemill ignores.

Pillow parses all of a file's metadata, and refuses the file if any of it is large or damaged. Browsers show such files,
so Pillow is given only the parts that decide the pixels.
"""

import io
from collections.abc import Iterator

from PIL import Image, ImageFile

# Segments are walked in Python, so a file that is all tiny ones would hold the interpreter for seconds.
_FREE_SEGMENTS, _BYTES_PER_SEGMENT = 10_000, 512


class StrippedImage:
    """By itself it strips nothing, which suits a format whose decoder never looks inside metadata."""

    decoder: type[ImageFile.ImageFile]  # named by each format, so that no other of Pillow's ever sees a file
    pixel_copies = 2  # that decoding holds at once, at four bytes a pixel: Pillow's and the result, at least
    slowness = 1  # how many times as long it takes as a JPEG file of its size
    can_be_reduced = False  # whether it can be decoded at a half, a quarter or an eighth of its size
    has_several_scans = False  # the decoder then holds the coefficients of the whole picture

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.head = content  # enough of the stripped file for Pillow to tell its size
        self.metadata: dict[str, memoryview] = {}  # what may hold an orientation, by its key in Pillow's `info`
        self._segments_left = _FREE_SEGMENTS + len(content) // _BYTES_PER_SEGMENT

    def open(self, content: bytes) -> ImageFile.ImageFile:
        """Read the header of `head` or of a version. Raise NotImplementedError for a sound file that cannot be read."""
        return self.decoder(io.BytesIO(content))

    def info(self) -> dict[str, bytes | str]:
        """The metadata, in the form that Pillow reads an orientation from."""
        return {key: bytes(value) for key, value in self.metadata.items()}

    def versions(self) -> Iterator[bytes]:
        """Files to decode. If there are several, the picture is whole only if they all give the same pixels."""
        yield self.head

    def check(self, decoded: Image.Image) -> None:
        """Raise ValueError if the decoder has made up pixels that the file lacks."""

    def count_segment(self) -> None:
        self._segments_left -= 1
        if self._segments_left < 0:
            raise ValueError("it has too many segments")
