"""The likeliest labels of each image."""

from collections.abc import Sequence
from typing import Any

from bytemill.inputs.description import Activation
from bytemill.inputs.image_settings import IMAGE_INPUT
from bytemill.inputs.options import DEFAULT_OPTIONS
from bytemill.tasks.classification import Classes, Classification, ScoreOptions
from bytemill.tasks.inputs import files_in, is_image, nested_as
from bytemill.tasks.task import Request

DEFAULT_TOP = 5


class ImageClassification(Classification[ScoreOptions]):
    """The answer is one list of labels for one image, and a list of those for a list of images."""

    name, noun, kinds = "image-classification", "an image classifier", ("image classifier",)
    options_type = ScoreOptions
    suits = staticmethod(is_image)

    def prepare(self, inputs: object, options: ScoreOptions) -> Request[Classes]:
        return self.classify(files_in(inputs), options.top_k or DEFAULT_TOP, options.function_to_apply)

    def classify(self, files: Sequence[object], top: int, activation: Activation | None = None) -> Request[Classes]:
        return self._request(IMAGE_INPUT, files, DEFAULT_OPTIONS, top, activation)

    def answer(self, result: Classes, inputs: object) -> list[Any]:
        return list(nested_as(super().answer(result, inputs), inputs))
