"""From an image file to upright pixels. Pillow's three decoders are named here, so no other ever sees a file."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

from bytemill.errors import Error, InvalidArgument, LimitExceeded
from bytemill.inputs.image_files import Format, file_in
from bytemill.inputs.image_settings import MAX_SIDE

_DECODERS: dict[Format, type[ImageFile.ImageFile]] = {"JPEG": JpegImageFile, "PNG": PngImageFile, "WebP": WebPImageFile}

# Each scan of a progressive JPEG is a pass over the whole image, and may take only a few bytes. Encoders write a dozen.
_MOST_SCANS, _SCAN_MARKER = 256, b"\xff\xda"
# Pillow walks a file's segments in Python, so one that is all tiny segments would hold the interpreter for seconds.
_FREE_READS, _BYTES_PER_READ = 20_000, 256

# Damaged EXIF data is common, and costs an image no more than its orientation.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")


class _Turn(NamedTuple):
    """How to set an image upright, and whether that moves its last row to the top or its last column to the left."""

    method: Image.Transpose
    swaps_axes: bool
    flips: tuple[bool, bool]


# By EXIF's orientation. The flips are those of the upright image's vertical and horizontal axes.
_TURNS = {
    2: _Turn(Image.Transpose.FLIP_LEFT_RIGHT, False, (False, True)),
    3: _Turn(Image.Transpose.ROTATE_180, False, (True, True)),
    4: _Turn(Image.Transpose.FLIP_TOP_BOTTOM, False, (True, False)),
    5: _Turn(Image.Transpose.TRANSPOSE, True, (False, False)),
    6: _Turn(Image.Transpose.ROTATE_270, True, (False, True)),
    7: _Turn(Image.Transpose.TRANSVERSE, True, (True, True)),
    8: _Turn(Image.Transpose.ROTATE_90, True, (True, False)),
}


class Header(NamedTuple):
    """An image file that has not been decoded. Its size is the upright one, and messages call it `title`."""

    content: bytes
    format: Format
    title: str
    height: int
    width: int
    turn: _Turn | None
    is_progressive: bool

    def memory_bytes(self, reduction: int) -> int:
        """The most that decoding holds at once: four copies of the pixels, and a progressive JPEG's coefficients."""
        pixels = self.height * self.width
        copies = 6 if self.format == "WebP" else 4  # its decoder keeps two more
        return 4 * copies * pixels // reduction**2 + 8 * pixels * self.is_progressive


class Pixels(NamedTuple):
    """Four bytes for each pixel. `spans` are the start and extent of the picture down and across.

    The last row and column of a reduced JPEG reach past the picture, unless its size divides evenly.
    """

    data: bytes
    height: int
    width: int
    spans: tuple[tuple[float, float], ...]


class _Reader(io.BytesIO):
    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._reads_left = _FREE_READS + len(content) // _BYTES_PER_READ

    def read(self, size: int | None = -1, /) -> bytes:
        self._reads_left -= 1
        if self._reads_left < 0:
            raise ValueError("it has too many segments")
        return super().read(size)


def read_header(value: object, title: str, max_pixels: int) -> Header:
    """Check a file's format and size, without decoding it."""
    content, name = file_in(value, title)
    with _opened(content, name, title) as image:
        width, height = image.size
        if width * height > max_pixels or max(width, height) > MAX_SIDE:
            limit = (
                f"--max-image-pixels is {max_pixels:,}"
                if width * height > max_pixels
                else f"a side may be {MAX_SIDE:,}"
            )
            raise LimitExceeded(f"{title} is {width} x {height} pixels, but {limit}; send a smaller one")
        turn = None
        with suppress(Exception):  # a PNG file's own `getexif` would decode it
            turn = _TURNS.get(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
        is_progressive = bool(image.info.get("progressive"))
        if is_progressive and content.count(_SCAN_MARKER) > _MOST_SCANS + len(content) // 2**15:
            raise ValueError("it has too many scans")  # other data in the file holds those two bytes by chance
    if turn and turn.swaps_axes:
        width, height = height, width
    return Header(content, name, title, height, width, turn, is_progressive)


def decode(header: Header, reduction: int, grey: bool) -> Pixels:
    """A JPEG file can be decoded at a half, a quarter or an eighth of its size. Others need a `reduction` of 1."""
    with _opened(header.content, header.format, header.title) as file:
        if reduction > 1:
            file.draft(None, (file.width // reduction, file.height // reduction))
        file.decodermaxblock = len(header.content)  # one call into the decoder, which releases the GIL
        file.load()
        image = _in_rgb(file)
        if grey:
            image = image.convert("L").convert("RGB")
        if header.turn:
            image = image.transpose(header.turn.method)
        data = image.tobytes("raw", "RGBX")
    sizes, extents = (image.height, image.width), (header.height / reduction, header.width / reduction)
    flips = header.turn.flips if header.turn else (False, False)
    spans = tuple((flip * (size - extent), extent) for size, extent, flip in zip(sizes, extents, flips, strict=True))
    return Pixels(data, *sizes, spans)


def _in_rgb(image: Image.Image) -> Image.Image:
    """What is transparent becomes white, as it does in transformers."""
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip to 255 instead of scaling
        values = np.asarray(image)
        grey = (values >> 8).astype(np.uint8)
        grey[values == image.info.get("transparency", -1)] = 255
        image = Image.fromarray(grey)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


@contextmanager
def _opened(content: bytes, name: Format, title: str) -> Iterator[ImageFile.ImageFile]:
    try:
        yield _DECODERS[name](_Reader(content))
    except Error:
        raise
    except (MemoryError, Image.DecompressionBombError):
        raise LimitExceeded(f"there is no memory for decoding {title}; send a smaller one") from None
    except Exception as error:  # Pillow reports damage as any of a dozen types
        hint = "" if b"\0" in content else "; with curl, use --data-binary in place of -d"
        raise InvalidArgument(f"{title} is a damaged or incomplete {name} file: {error!s:.200}{hint}") from None
