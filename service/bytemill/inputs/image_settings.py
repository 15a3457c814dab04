"""How a model's images are prepared. It is stored data: see docs/stored-format.md before changing it."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bytemill.inputs.description import Record

IMAGE_INPUT = "image"
MAX_SIDE = 2**16 - 1  # as in a JPEG file
DEFAULT_MAX_PIXELS = 2**26  # the photo of a 64-megapixel camera fits

# Pillow's, in the order of its numbers, and then OpenCV's.
Filter = Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming", "linear"]
# How a detector's outputs hold its boxes, by the first family that did it that way.
BoxLayout = Literal["detr", "deformable-detr", "rt-detr", "yolov5", "yolov8", "yolov10"]
Length = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Size = tuple[Length, Length]
"""A height and a width."""

_Number = Annotated[float, Field(ge=-1e9, le=1e9)]
_Positive = Annotated[float, Field(ge=1e-9, le=1e9)]


class ImageSettings(Record):
    """An image is resized, cropped, scaled, normalized and padded, and the result goes to the graph's `input`."""

    key = "bytemill.image"

    format: Literal[1, 2] = 2
    source: str | None = None
    commit: str | None = None
    precision: str | None = None
    input: str
    mask_input: str | None = None
    channels: Literal["rgb", "bgr", "grey"] = "rgb"
    channels_last: bool = False
    reduced_decoding: bool = True  # for a file that does not say. A conversion writes false unless it is asked

    # At most one of these four. With none, an image keeps its size.
    stretch_to: Size | None = None
    fit_within: Size | None = None
    cover: Size | None = None
    shortest_edge: Length | None = None

    longest_edge: Length | None = None
    size_multiple: Length = 1
    size_divisor: Length | None = None
    # transformers rounds a fitted size and a crop's start down. timm and YOLO round them to the nearest pixel.
    rounds_to_nearest: Literal[True] | None = None
    filter: Filter = "bilinear"
    crop: Size | None = None
    border: tuple[Annotated[int, Field(ge=0, le=255)], ...] | None = None  # the colour of a crop beyond the image
    scale: _Positive = 1.0
    mean: tuple[_Number, ...]
    deviation: tuple[_Positive, ...]
    pad_to: Size | None = None

    probability_outputs: tuple[str, ...] = ()  # those that come from a softmax or a sigmoid
    boxes: BoxLayout | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(rule is not None for rule in (self.stretch_to, self.fit_within, self.cover, self.shortest_edge)) > 1:
            raise ValueError("only one of stretch_to, fit_within, cover and shortest_edge may be set")
        if not len(self.mean) == len(self.deviation) == len(self.border or self.mean) == self.channel_count:
            raise ValueError("mean, deviation and any border must have a number for each channel")
        return self

    @property
    def channel_count(self) -> int:
        return 1 if self.channels == "grey" else 3

    @property
    def fixed_size(self) -> Size | None:
        """The size of every prepared image, unless that depends on the image."""
        return self.pad_to or self.crop or (self.stretch_to and self.resized(*self.stretch_to))

    def resized(self, height: int, width: int) -> Size:
        """The size of an image after the first step. Each rounding is that of the library that has the rule."""
        if self.stretch_to:
            height, width = self.stretch_to
        elif frame := self.fit_within or self.cover:
            scale = (min if self.fit_within else max)(frame[0] / height, frame[1] / width)
            height, width = (round(x * scale) if self.rounds_to_nearest else int(x * scale) for x in (height, width))
        elif self.shortest_edge:
            short, long = sorted((height, width))
            edge: float = self.shortest_edge
            if self.longest_edge and long / short * edge > self.longest_edge:
                edge = self.longest_edge * short / long
            if round(edge) != short:
                short, long = round(edge), int(edge * long / short)
            height, width = (long, short) if width < height else (short, long)
        if step := self.size_divisor:
            return max(round(height / step), 1) * step, max(round(width / step), 1) * step
        step = self.size_multiple
        return max(height - height % step, step), max(width - width % step, step)

    def crop_start(self, resized: int, cropped: int) -> int:
        """Along one axis of the resized image. It is negative where the crop has a border."""
        spare = resized - cropped
        if not self.rounds_to_nearest:
            return spare // 2
        return round(spare / 2) if spare > 0 else -(-spare // 2)
