"""A TIFF file, stripped to the tags that decide the pixels of its first page."""

import struct

from PIL import ExifTags, Image, ImageFile
from PIL.TiffImagePlugin import TiffImageFile

from bytemill.inputs.stripped_image import StrippedImage

_Tag = ExifTags.Base
_PIXEL_TAGS = {
    *(_Tag.ImageWidth, _Tag.ImageLength, _Tag.BitsPerSample, _Tag.SamplesPerPixel, _Tag.SampleFormat),
    *(_Tag.PhotometricInterpretation, _Tag.ColorMap, _Tag.InkSet, _Tag.ExtraSamples, _Tag.PlanarConfiguration),
    *(_Tag.Compression, _Tag.FillOrder, _Tag.T4Options, _Tag.T6Options, _Tag.Predictor, _Tag.JPEGTables),
    *(_Tag.StripOffsets, _Tag.StripByteCounts, _Tag.RowsPerStrip),
    *(_Tag.TileOffsets, _Tag.TileByteCounts, _Tag.TileWidth, _Tag.TileLength),
    *range(_Tag.JPEGProc, _Tag.ReferenceBlackWhite + 1),  # those of the old JPEG scheme, and of YCbCr
}
_VALUE_BYTES = {3: 2, 4: 4, 5: 8, 16: 8}  # by type: short, long, fraction and 64-bit long
_MOST_TAGS = 4096
_MOST_VALUES = 2**18  # enough for a strip to each row of each channel. Pillow makes a Python object of every one
_LARGE_TILE = 2**20
_UNCOMPRESSED, _PLANAR, _WHITE_IS_ZERO, _YCBCR = 1, 2, 0, 6


class StrippedTiff(StrippedImage):
    """The tags that are kept go into a new directory at the end of the file, so that all offsets stay true."""

    decoder = TiffImageFile
    pixel_copies = 4  # libtiff holds a whole strip, which may be the picture, at 16 bits a channel

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        order, is_big = "<" if content[:2] == b"II" else ">", b"+" in content[2:4]
        count, offset = (struct.Struct(order + kind) for kind in ("QQ" if is_big else "HI"))
        entry = struct.Struct(order + ("HHQ8s" if is_big else "HHI4s"))
        (start,) = offset.unpack_from(content, offset.size)
        (tag_count,) = count.unpack_from(content, start)
        if tag_count > _MOST_TAGS:
            raise ValueError("it has too many tags")
        kept: dict[int, bytes] = {}
        for index in range(tag_count):
            tag, kind, length, value = entry.unpack_from(content, start + count.size + index * entry.size)
            if tag in _PIXEL_TAGS:
                if length > _MOST_VALUES:
                    raise ValueError("it has too many strips or tiles")
                size = length * _VALUE_BYTES.get(kind, 1)
                if size > offset.size and offset.unpack(value)[0] + size > len(content):
                    raise ValueError("it ends too soon")
                kept.setdefault(tag, entry.pack(tag, kind, length, value))
            elif tag == _Tag.Orientation:
                exif = Image.Exif()
                (exif[tag],) = struct.unpack_from(order + "H", value)
                self.metadata["exif"] = memoryview(exif.tobytes())
            elif tag == _Tag.XMLPacket:
                self.metadata["xmp"] = memoryview(content)[offset.unpack(value)[0] :][:length]
        body = memoryview(content)[2 * offset.size :]
        directory = count.pack(len(kept)), *kept.values(), offset.pack(0)
        self.head = b"".join([content[: offset.size], offset.pack(len(content)), body, *directory])

    def open(self, content: bytes) -> ImageFile.ImageFile:
        """Pillow would leave black what the file lacks, and it misreads some layouts."""
        image = super().open(content)
        assert isinstance(image, TiffImageFile)
        tags, pixels = image.tag_v2, image.width * image.height
        bits, colours = max(tags.get(_Tag.BitsPerSample, [1])), tags.get(_Tag.PhotometricInterpretation)
        planes = tags.get(_Tag.SamplesPerPixel, 1) if tags.get(_Tag.PlanarConfiguration) == _PLANAR else 1
        if image.mode in ("I", "F") or bits not in (1, 2, 4, 8, 16):
            raise NotImplementedError("its samples must be unsigned integers of 1, 2, 4, 8 or 16 bits")
        if tags.get(_Tag.Compression, _UNCOMPRESSED) == _UNCOMPRESSED:
            if colours == _YCBCR or (planes > 1 and bits > 8):
                raise NotImplementedError("YCbCr, and 16-bit channels that are stored apart, must be compressed")
            boxes = (tile.extents for tile in image.tile if tile.extents)
            if sum((right - left) * (bottom - top) for left, top, right, bottom in boxes) < pixels * planes:
                raise ValueError("its last rows are missing")
        if tags.get(_Tag.TileWidth, 0) * tags.get(_Tag.TileLength, 0) > max(2 * pixels, _LARGE_TILE):
            raise ValueError("its tiles are far larger than its picture")
        for starts, lengths in ((_Tag.StripOffsets, _Tag.StripByteCounts), (_Tag.TileOffsets, _Tag.TileByteCounts)):
            if any(sum(span) > len(self.content) for span in zip(tags.get(starts, ()), tags.get(lengths, ()))):  # noqa: B905
                raise ValueError("its last pixels are missing")
        image.info["white_is_zero"] = colours == _WHITE_IS_ZERO
        return image
