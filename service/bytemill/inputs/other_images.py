"""WebP, AVIF, HEIC, GIF and BMP files, whose decoders need little help."""

from PIL import AvifImagePlugin, ImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.WebPImagePlugin import WebPImageFile

from bytemill.inputs.stripped_image import StrippedImage

_GIF_SCREEN_BYTES = 13

# Decoding must keep to the thread that it is given. By default libavif and libheif start their own.
AvifImagePlugin.DEFAULT_MAX_THREADS = 1


class WebP(StrippedImage):
    decoder = WebPImageFile
    pixel_copies = 5  # libwebp and its binding keep three more


class Avif(StrippedImage):
    decoder = AvifImagePlugin.AvifImageFile
    pixel_copies, slowness = 5, 2


class Heic(StrippedImage):
    """libheif sets the picture upright, and the plugin then reports no orientation."""

    pixel_copies, slowness = 5, 4

    def open(self, content: bytes) -> ImageFile.ImageFile:
        try:
            import pillow_heif
        except ImportError:
            raise NotImplementedError("that needs the extra heic: pip install '.[heic]' in Bytemill's clone") from None
        pillow_heif.options.DECODE_THREADS = 0
        self.decoder = pillow_heif.HeifImageFile
        return super().open(content)


class Bmp(StrippedImage):
    decoder = BmpImageFile

    def open(self, content: bytes) -> ImageFile.ImageFile:
        image = super().open(content)
        if image.info["compression"] in (BmpImageFile.COMPRESSIONS["RLE4"], BmpImageFile.COMPRESSIONS["RLE8"]):
            self.slowness = 64  # Pillow undoes those in Python
        return image


class StrippedGif(StrippedImage):
    """Of the extensions before the first frame, only the choice of a transparent colour is kept."""

    decoder = GifImageFile

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        flags, control = content[10], b""
        start = screen_end = _GIF_SCREEN_BYTES + (flags >> 7) * (6 << (flags & 7))  # after any palette
        while content[start] != ord(","):
            self.count_segment()
            if content.startswith(b"!\xf9\x04", start):
                control = b"!\xf9\x04%c\0\0%c\0" % (content[start + 3] & 1, content[start + 6])
            if content[start] == ord("!"):
                start += 2
                while content[start]:
                    self.count_segment()
                    start += 1 + content[start]
            start += 1
        self.head = b"".join([content[:screen_end], control, memoryview(content)[start:]])
