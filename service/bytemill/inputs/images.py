"""From an image file to a network's input, as the model's own processor would make it."""

import math
from typing import NamedTuple

import numpy as np

from bytemill.binding import machine
from bytemill.binding.images import resize_into
from bytemill.errors import InvalidArgument, LimitExceeded
from bytemill.inputs.image_decoding import Header, decode, read_header
from bytemill.inputs.image_filters import Axis, taps_of
from bytemill.inputs.image_settings import ImageSettings, Size
from bytemill.tensors import Array

# A JPEG is decoded at a reduced size only while it stays this many times larger than it is resized to. The decoder
# shrinks more crudely than the model's filter, which needs pixels to spare to hide that. A gap of 1.4 saves a tenth of
# the time on a 12-megapixel photo, and makes ResNet-50's error two to four times as large.
_REDUCING_GAP = 2
_MOST_RESIZED = 2**20

# Rough counts of operations, on the scale of a network's.
_WORK_PER_PIXEL, _WORK_PER_FILE_BYTE = 128, 256


class Layout(NamedTuple):
    """What will become of one image: it is `resized`, then `cropped`, and then padded to `size`."""

    header: Header
    reduction: int
    resized: Size
    cropped: Size
    size: Size

    @property
    def memory_bytes(self) -> int:
        """For decoding and resizing it, apart from the result."""
        half_resized = max(self.header.height * self.cropped[1], self.header.width * self.cropped[0]) // self.reduction
        return self.header.memory_bytes(self.reduction) + 4 * half_resized

    @property
    def work(self) -> int:
        pixels = self.header.height * self.header.width // self.reduction
        file = self.header.file
        return file.slowness * (_WORK_PER_PIXEL * pixels + _WORK_PER_FILE_BYTE * len(file.content))


class ImageFrontEnd:
    """`lay_out` reads a file's header, so that a caller can check the cost. `prepare` then decodes it."""

    def __init__(self, settings: ImageSettings) -> None:
        self.settings = settings
        # Channels are normalized in the file's order, and written backwards for a network that takes BGR.
        self._order = slice(None, None, -1 if settings.channels == "bgr" else 1)
        with machine.standard_floats():
            mean, deviation = (np.array(x, np.float32)[:, None] for x in (settings.mean, settings.deviation))
            self.tables: Array = ((np.arange(256) * settings.scale).astype(np.float32) - mean) / deviation

    def lay_out(self, file: object, title: str, max_pixels: int) -> Layout:
        settings, header = self.settings, read_header(file, title, max_pixels)
        with machine.standard_floats():
            resized = settings.resized(header.height, header.width)
        cropped = settings.crop or resized
        size = settings.pad_to or cropped
        if max(resized) > _MOST_RESIZED or size[0] * size[1] > max(max_pixels, math.prod(settings.fixed_size or ())):
            raise LimitExceeded(f"{title} would be resized to {resized[1]} x {resized[0]} pixels; send a squarer one")
        if cropped[0] > size[0] or cropped[1] > size[1]:
            raise InvalidArgument(
                f"{title} comes to {cropped[1]} x {cropped[0]} pixels; the model takes up to {size[1]} x {size[0]}"
            )
        reduction = 1
        if header.file.can_be_reduced and settings.reduced_decoding and settings.filter != "nearest":
            spare = min(header.height / resized[0], header.width / resized[1]) / _REDUCING_GAP
            reduction = next((factor for factor in (8, 4, 2) if factor <= spare), 1)
        return Layout(header, reduction, resized, cropped, size)

    def prepare(self, layout: Layout, output: Array) -> None:
        """Fill one image's part of the input: float32, with its channels first or last as the settings say."""
        planes = (output.transpose(2, 0, 1) if self.settings.channels_last else output)[self._order]
        if layout.size != layout.cropped:
            planes[...] = 0
            planes = planes[:, : layout.cropped[0], : layout.cropped[1]]
        pixels = decode(layout.header, layout.reduction, self.settings.channels == "grey")
        taps, places = [], []
        for count, span, resized, cropped in zip(
            pixels.data.shape, pixels.spans, layout.resized, layout.cropped, strict=True
        ):
            first = self.settings.crop_start(resized, cropped)
            kept = range(max(first, 0), min(first + cropped, resized))
            taps.append(taps_of(Axis(count, *span, resized, kept), self.settings.filter))
            places.append(slice(kept.start - first, kept.stop - first))
        window = planes[:, places[0], places[1]]
        if window.shape != planes.shape:  # a crop that is larger than the image has a border, by default black
            for plane, table, byte in zip(planes, self.tables, self.settings.border or (0, 0, 0), strict=False):
                plane[...] = table[byte]
        # The order of the two passes changes the rounding. This is the rule of Pillow 13.
        height, width = pixels.data.shape
        down_first = height - layout.resized[0] > max(2 * (width - layout.resized[1]), 0)
        resize_into(window, pixels.data, taps[0], taps[1], self.tables, down_first)
