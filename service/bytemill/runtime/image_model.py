"""A model that takes image files: a front end that decodes and prepares them, and a network that takes the pixels."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.ir.nodes import Node
from bytemill.inputs.image_settings import DEFAULT_MAX_PIXELS, IMAGE_INPUT, ImageSettings
from bytemill.inputs.options import RunOptions
from bytemill.runtime.feeds import check_names
from bytemill.runtime.model import FrontedModel, Model
from bytemill.runtime.schedule import Cost
from bytemill.runtime.work import Limits
from bytemill.runtime.work.images import ImageWork
from bytemill.tensors import Array, Shape, TensorSpec

if TYPE_CHECKING:  # it imports Pillow, which a server loads only once it has an image model
    from bytemill.inputs.images import ImageFrontEnd, Layout

# More images at once would be no faster, and would keep other requests waiting for longer.
_PART_IMAGES = 8


class Part(NamedTuple):
    """Images of one prepared size that run together.

    `blanks` stand in for the network's inputs. Those that come from the images have their shapes, and no memory.
    """

    layouts: Sequence["Layout"]
    blanks: dict[str, Array]
    cost: Cost


class ImageModel(FrontedModel):
    """`run` takes a list or array of image files as `image`, and any other inputs that the network has."""

    image_settings: ImageSettings

    def __init__(self, network: Model, front_end: "ImageFrontEnd") -> None:
        self.front_end, self.image_settings = front_end, front_end.settings
        others = {spec.name: spec for spec in network.inputs}
        self._pixels = _checked_pixels(others.pop(self.image_settings.input, None), front_end)
        self._mask = others.pop(self.image_settings.mask_input or "", None)
        if self.image_settings.mask_input and (not self._mask or len(self._mask.shape) != 3):
            raise UnsupportedModel(
                f"the graph has no input {self.image_settings.mask_input!r:.200} of [batch, height, width]"
            )
        if IMAGE_INPUT in others:
            raise UnsupportedModel(f"the graph's input {IMAGE_INPUT!r} must be the one that takes the pixels")
        self._batch = self._pixels.shape[0]
        self._by_image = {name for name, spec in others.items() if spec.shape[:1] == (self._batch,)}
        self._outputs_by_image = {spec.name for spec in network.outputs if spec.shape[:1] == (self._batch,)}
        inputs = (TensorSpec(IMAGE_INPUT, np.dtype(object), (-1,)), *map(self._for_any_count, others.values()))
        super().__init__(network, inputs, tuple(map(self._for_any_count, network.outputs)), network.batching)

    def run(self, feeds: Mapping[str, Any], seed: int = 0) -> dict[str, Array]:
        parts = self.parts(feeds)
        return self.join(parts, [self.network.run(self.prepare(part)) for part in parts])

    def work(self, feeds: Mapping[str, Any], options: RunOptions, limits: Limits) -> ImageWork:
        return ImageWork(self, feeds, limits)

    def parts(
        self, feeds: Mapping[str, Any], max_pixels: int = DEFAULT_MAX_PIXELS, titles: Sequence[str] = ()
    ) -> list[Part]:
        """Check a request and each image's header, and decode nothing. Errors call the images by any `titles`."""
        files = self.files_in(feeds)
        titles = titles or (["the image"] if len(files) == 1 else [f"image {index}" for index in range(len(files))])
        layouts = [self.front_end.lay_out(file, title, max_pixels) for file, title in zip(files, titles, strict=True)]
        # Where a network's rows may affect each other, each image runs alone.
        most = self._batch if self._batch > 0 else _PART_IMAGES if self.network.batching == "rows" else 1
        parts = []
        for _, same_size in groupby(range(len(files)), lambda index: layouts[index].size):
            indices = list(same_size)
            parts += [self._part(feeds, layouts, indices[at : at + most]) for at in range(0, len(indices), most)]
        return parts

    def prepare(self, part: Part) -> dict[str, Array]:
        """The network's inputs."""
        name, dtype, _ = self._pixels
        pixels = np.empty(part.blanks[name].shape, np.float32)
        for layout, row in zip(part.layouts, pixels, strict=False):
            self.front_end.prepare(layout, row)
        pixels[len(part.layouts) :] = pixels[0]  # fills a batch whose size is frozen
        feeds = part.blanks | {name: pixels.astype(dtype, copy=False)}
        if self._mask:
            feeds[self._mask.name] = mask = np.ones_like(feeds[self._mask.name])
            for layout, row in zip(part.layouts, mask, strict=False):
                row[layout.cropped[0] * row.shape[0] // layout.size[0] :] = 0
                row[:, layout.cropped[1] * row.shape[1] // layout.size[1] :] = 0
        return feeds

    def photo_feeds(self, file: bytes, title: str) -> dict[str, Array]:
        if others := [spec.name for spec in self.inputs[1:]]:
            raise InvalidArgument(
                f"a photo does not give the inputs {others}; use .npz files of all the graph's inputs"
            )
        (part,) = self.parts({IMAGE_INPUT: [file]}, titles=[title])
        return self.prepare(part)

    def join(self, parts: Sequence[Part], results: Sequence[dict[str, Array]]) -> dict[str, Array]:
        """A request's outputs, from what the network gave for each of its parts."""
        rows = [len(part.blanks[self._pixels.name]) for part in parts]
        if rows == [len(parts[0].layouts)]:
            return results[0]
        outputs = {}
        for name in results[0]:
            tensors = [result[name] for result in results]
            fits = name in self._outputs_by_image and [len(tensor) for tensor in tensors] == rows
            if not fits or len({tensor.shape[1:] for tensor in tensors}) > 1:
                raise InvalidArgument(
                    f"output {name!r} does not have one row of the same shape for each of these images; "
                    f"send {'them one at a time' if self._batch < 2 else f'exactly {self._batch} at a time'}"
                )
            outputs[name] = np.concatenate([x[: len(part.layouts)] for x, part in zip(tensors, parts, strict=True)])
        return outputs

    def cost(self, feeds: Mapping[str, Any]) -> Cost:
        return Cost.in_turn([part.cost for part in self.parts(feeds)])

    def steps(self, feeds: Mapping[str, Any]) -> list[Node]:
        return self.network.steps(self.parts(feeds)[0].blanks)

    def profile(self, feeds: Mapping[str, Any]) -> list[float]:
        return self.network.profile(self.prepare(self.parts(feeds)[0]))

    def _for_any_count(self, spec: TensorSpec) -> TensorSpec:
        return spec._replace(shape=(-1, *spec.shape[1:])) if spec.shape[:1] == (self._batch,) else spec

    def files_in(self, feeds: Mapping[str, Any]) -> Sequence[object]:
        check_names(feeds, [spec.name for spec in self.inputs])
        files = feeds[IMAGE_INPUT]
        if isinstance(files, np.ndarray):
            if files.ndim != 1 or files.dtype.kind not in "OSTU":
                raise InvalidArgument(
                    f"input {IMAGE_INPUT!r} is {files.dtype} {list(files.shape)}; the model prepares its own pixels, "
                    "so it must be a list of image files, as BYTES with one axis"
                )
            # NumPy drops the zeros at the end of a fixed-width string, and a WebP file may end in one.
            files = [file.ljust(files.itemsize, b"\0") for file in files] if files.dtype.kind == "S" else files.tolist()
        if isinstance(files, list | tuple) and not files:
            raise InvalidArgument("there must be at least one image")
        return files if isinstance(files, list | tuple) else [files]

    def _part(self, feeds: Mapping[str, Any], layouts: Sequence["Layout"], indices: list[int]) -> Part:
        own = [layouts[index] for index in indices]
        rows, size, channels = max(self._batch, len(own)), own[0].size, self.image_settings.channel_count
        shape = (rows, *size, channels) if self.image_settings.channels_last else (rows, channels, *size)
        blanks = {self._pixels.name: _blank(self._pixels, shape)}
        if self._mask:
            sizes = (fixed if fixed >= 0 else free for fixed, free in zip(self._mask.shape[1:], size, strict=True))
            blanks[self._mask.name] = _blank(self._mask, (rows, *sizes))
        for name, _, _ in self.inputs[1:]:
            blanks[name] = tensor = feeds[name]
            if name in self._by_image and isinstance(tensor, np.ndarray):
                if tensor.shape[:1] == (len(layouts),):
                    blanks[name] = tensor[indices + indices[:1] * (rows - len(own))]
                elif self.network.batching == "rows" or self._batch > 0:
                    raise InvalidArgument(f"input {name!r} must have a row for each of the {len(layouts)} images")
        memory_bytes, work = self.network.cost(blanks)
        memory_bytes += 4 * blanks[self._pixels.name].size + max(layout.memory_bytes for layout in own)
        return Part(own, blanks, Cost(memory_bytes, work + sum(layout.work for layout in own)))


def _blank(spec: TensorSpec, shape: Shape) -> Array:
    return np.ndarray(shape, spec.dtype, bytes(spec.dtype.itemsize), strides=(0,) * len(shape))


def _checked_pixels(spec: TensorSpec | None, front_end: "ImageFrontEnd") -> TensorSpec:
    """The settings may not fit the graph."""
    settings: ImageSettings = front_end.settings
    if spec is None or len(spec.shape) != 4 or spec.dtype.kind not in "fiu" or not spec.shape[0]:
        raise UnsupportedModel(f"the graph has no input {settings.input!r:.200} with four axes, to take the pixels")
    size, channels = settings.fixed_size or (-1, -1), settings.channel_count
    shape = (*size, channels) if settings.channels_last else (channels, *size)
    keeps_size = settings.resized(1, 2) == (1, 2) and not settings.fixed_size  # callers must then send the right one
    if any(
        wanted not in (-1, given) and not (keeps_size and given < 0)
        for given, wanted in zip(shape, spec.shape[1:], strict=True)
    ):
        made = str(list(shape)).replace("-1", "any")
        raise UnsupportedModel(
            f"images are prepared as {made}, and input {spec.name!r} takes {list(spec.shape[1:])}; "
            "set the size, or a crop, to match"
        )
    with np.errstate(invalid="ignore"):
        if spec.dtype.kind != "f" and (front_end.tables.astype(spec.dtype) != front_end.tables).any():
            raise UnsupportedModel(
                f"input {spec.name!r} is {spec.dtype}, which cannot hold the prepared pixels; "
                "set do_rescale and do_normalize to false"
            )
    return spec
