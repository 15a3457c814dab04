"""Which of a caller's own labels suit each image, by how near their vectors are to the image's."""

from collections.abc import Collection

import numpy as np

from bytemill.inputs.description import MULTIMODAL
from bytemill.inputs.image_settings import IMAGE_INPUT
from bytemill.inputs.matching import Matching
from bytemill.inputs.options import DEFAULT_OPTIONS
from bytemill.inputs.text import Items
from bytemill.tasks.feature_extraction import EMBEDDING
from bytemill.tasks.inputs import files_in, is_image, nested_as
from bytemill.tasks.scores import dot_products, sigmoid, softmax
from bytemill.tasks.task import ALSO, Request, Task
from bytemill.tasks.zero_shot_classification import LabelOptions, Ranked
from bytemill.tensors import Tensors


class ZeroShotImageClassification(Task[LabelOptions, list[Ranked]]):
    """The answer is one list of labels for one image, the best first, and a list of those for a list of images."""

    name, noun, kinds = "zero-shot-image-classification", f"a {MULTIMODAL}", (MULTIMODAL,)
    options_type = LabelOptions
    suits, answer = staticmethod(is_image), staticmethod(nested_as)

    def __init__(self, matching: Matching) -> None:
        self._matching = matching

    @classmethod
    def fit(cls, inputs: object, parameters: Collection[str]) -> tuple[bool, int]:
        """With labels, a URL or a file's name is meant as an image too, and is refused as one."""
        suits, count = super().fit(inputs, parameters)
        return suits or "candidate_labels" in parameters, count

    def prepare(self, inputs: object, options: LabelOptions) -> Request[list[Ranked]]:
        files, matching = files_in(inputs), self._matching

        def finish(outputs: Tensors) -> list[Ranked]:
            cosines = np.array([dot_products(outputs["embedding"], image) for image in outputs[ALSO]])
            logits = matching.scale * cosines + matching.bias
            return options.ranked(logits, softmax(logits) if matching.activation == "softmax" else sigmoid(logits))

        texts = Items(options.hypotheses(len(files), "This is a photo of {}."))
        images = Request({IMAGE_INPUT: files}, DEFAULT_OPTIONS, EMBEDDING, 0)
        return Request({"text": texts}, options.for_run(), finish, options.result_bytes(len(files)), images)
