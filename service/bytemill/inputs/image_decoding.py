"""From an image file to upright pixels."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image
from xxhash import xxh3_128_digest

from bytemill.errors import InvalidArgument, LimitExceeded
from bytemill.inputs.image_files import Format, file_in
from bytemill.inputs.image_settings import MAX_SIDE
from bytemill.inputs.jpeg_segments import StrippedJpeg
from bytemill.inputs.other_images import Avif, Bmp, Heic, StrippedGif, WebP
from bytemill.inputs.png_chunks import StrippedPng
from bytemill.inputs.stripped_image import StrippedImage
from bytemill.inputs.tiff_tags import StrippedTiff
from bytemill.tensors import Array

_STRIPPERS: dict[Format, type[StrippedImage]] = {
    "JPEG": StrippedJpeg,
    "PNG": StrippedPng,
    "WebP": WebP,
    "AVIF": Avif,
    "HEIC": Heic,
    "TIFF": StrippedTiff,
    "GIF": StrippedGif,
    "BMP": Bmp,
}

# Colours are converted a band of rows at a time, so that Pillow's copies, up to this many, are small and stay in cache.
_BAND_PIXELS, _BAND_COPIES = 2**17, 6

# Damaged EXIF data is common, and costs an image no more than its orientation.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")


class _Turn(NamedTuple):
    """How to set an image upright: whether to swap its axes, and then whether to flip it down and across."""

    swaps_axes: bool = False
    flips: tuple[bool, bool] = (False, False)


# By EXIF's orientation.
_TURNS = {
    2: _Turn(False, (False, True)),
    3: _Turn(False, (True, True)),
    4: _Turn(False, (True, False)),
    5: _Turn(True, (False, False)),
    6: _Turn(True, (False, True)),
    7: _Turn(True, (True, True)),
    8: _Turn(True, (True, False)),
}


class Header(NamedTuple):
    """An image file that has not been decoded. Its size is the upright one, and messages call it `title`."""

    file: StrippedImage
    format: Format
    title: str
    height: int
    width: int
    turn: _Turn

    def memory_bytes(self, reduction: int) -> int:
        """The most that decoding holds at once: copies of the file and of the pixels, and any JPEG coefficients."""
        pixels = self.height * self.width // reduction**2
        coefficients = 8 * self.height * self.width * self.file.has_several_scans
        bands = _BAND_COPIES * min(pixels, _BAND_PIXELS)
        return 2 * len(self.file.content) + 4 * (self.file.pixel_copies * pixels + bands) + coefficients


class Pixels(NamedTuple):
    """`data` is uint32 `[height, width]`, with the bytes R, G and B first in each.

    `spans` are the start and extent of the picture down and across. The last row and column of a reduced JPEG reach
    past the picture, unless its size divides evenly.
    """

    data: Array
    spans: tuple[tuple[float, float], ...]


def read_header(value: object, title: str, max_pixels: int) -> Header:
    """Check a file's format and size, without decoding it."""
    content, name = file_in(value, title)
    with _naming_errors(content, name, title):
        file = _STRIPPERS[name](content)
        image = file.open(file.head)
    width, height = image.size
    if width * height > max_pixels or max(width, height) > MAX_SIDE:
        limit = (
            f"--max-image-pixels is {max_pixels:,}" if width * height > max_pixels else f"a side may be {MAX_SIDE:,}"
        )
        raise LimitExceeded(f"{title} is {width} x {height} pixels, but {limit}; send a smaller one")
    turn = _Turn()
    with suppress(Exception):
        image.info.update(file.info().items())
        # A PNG file's own `getexif` would decode it.
        turn = _TURNS.get(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1), turn)
    if turn.swaps_axes:
        width, height = height, width
    return Header(file, name, title, height, width, turn)


def decode(header: Header, reduction: int, grey: bool) -> Pixels:
    """`reduction` is 1, unless the file `can_be_reduced`."""
    data: Array | None = None
    with _naming_errors(header.file.content, header.format, header.title):
        for version in header.file.versions():
            former, data = None if data is None else xxh3_128_digest(data.data), None
            data = _upright(_decoded(version, header, reduction), header.turn, grey)
            if former and former != xxh3_128_digest(data.data):
                raise ValueError("its last pixels are missing")
    assert data is not None
    extents = header.height / reduction, header.width / reduction
    axes = zip(data.shape, extents, header.turn.flips, strict=True)
    return Pixels(data, tuple((flip * (size - extent), extent) for size, extent, flip in axes))


def _decoded(content: bytes, header: Header, reduction: int) -> Image.Image:
    image = header.file.open(content)
    if reduction > 1:
        image.draft(None, (image.width // reduction, image.height // reduction))
    image.decodermaxblock = len(content)  # one call into the decoder, which releases the GIL
    size = image.size
    image.load()
    if image.size != size:  # the limits were checked on the header's
        raise ValueError("its pixels are not of the size that its header says")
    header.file.check(image)
    return image


def _upright(image: Image.Image, turn: _Turn, grey: bool) -> Array:
    width, height = image.size
    upright = np.empty((width, height) if turn.swaps_axes else (height, width), np.uint32)
    unflipped = np.flip(upright, tuple(axis for axis in (0, 1) if turn.flips[axis]))
    as_stored = unflipped.T if turn.swaps_axes else unflipped
    rows = _BAND_PIXELS // width
    for top in range(0, height, rows):
        band = _in_rgb(image.crop((0, top, width, min(top + rows, height))))
        if grey:
            band = band.convert("L").convert("RGB")
        as_stored[top : top + rows] = np.frombuffer(band.tobytes("raw", "RGBX"), np.uint32).reshape(-1, width)
    return upright


def _in_rgb(image: Image.Image) -> Image.Image:
    """What is transparent becomes white, as in transformers' `convert_to_rgb`. Its pipelines drop the alpha instead."""
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip to 255 instead of scaling
        values = np.asarray(image)
        grey = ((~values if image.info.get("white_is_zero") else values) >> 8).astype(np.uint8)
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        image = Image.fromarray(grey)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


@contextmanager
def _naming_errors(content: bytes, name: Format, title: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, Image.DecompressionBombError):
        raise LimitExceeded(f"there is no memory for decoding {title}; send a smaller one") from None
    except NotImplementedError as error:
        raise InvalidArgument(f"{title} cannot be read as {name}: {error}") from None
    except Exception as error:  # Pillow reports damage as any of a dozen types
        hint = "" if b"\0" in content else "; with curl, use --data-binary in place of -d"
        cause = "it ends too soon" if isinstance(error, IndexError | struct.error) else f"{error!s:.200}".strip()
        raise InvalidArgument(f"{title} is a damaged or incomplete {name} file: {cause}{hint}") from None
