"""A vector for each image."""

from collections.abc import Sequence

from pydantic import BaseModel

from bytemill.inputs.description import MULTIMODAL
from bytemill.inputs.image_settings import IMAGE_INPUT
from bytemill.inputs.options import DEFAULT_OPTIONS, RunOptions
from bytemill.tasks.inputs import files_in, is_image
from bytemill.tasks.scores import check_dimensions, shortened
from bytemill.tasks.task import FLOAT_BYTES, Positive, Request, Task
from bytemill.tensors import Array, Tensors


class Options(BaseModel):
    normalize: bool | None = None
    dimensions: Positive | None = None


class ImageFeatureExtraction(Task[Options, Array]):
    """The result is float32 `[images, width]`, for one image too."""

    name, noun, kinds = "image-feature-extraction", "an image embedder", ("image embedder", MULTIMODAL)
    options_type = Options
    suits = staticmethod(is_image)

    def __init__(self, width: int, is_unit: bool = False) -> None:
        self._width, self._is_unit = width, is_unit

    def prepare(self, inputs: object, options: Options) -> Request[Array]:
        return self.embed(files_in(inputs), RunOptions(normalize=options.normalize, dimensions=options.dimensions))

    def embed(self, files: Sequence[object], options: RunOptions) -> Request[Array]:
        check_dimensions(dimensions := options.dimensions or self._width, self._width)
        normalize = bool(options.normalize)
        if self._is_unit:
            normalize = dimensions < self._width and options.normalize is not False

        def finish(outputs: Tensors) -> Array:
            vectors = outputs["embedding"].reshape(len(files), -1)
            return shortened(vectors, dimensions, normalize=normalize)

        return Request({IMAGE_INPUT: files}, DEFAULT_OPTIONS, finish, len(files) * self._width * FLOAT_BYTES)
