"""A model with two towers, as one file: the draft of its text tower, which writes the image tower after its own."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bytemill.conversion.building.builder import Builder
from bytemill.conversion.building.draft import Draft
from bytemill.conversion.building.image_draft import ImageDraft
from bytemill.conversion.building.onnx_file import Declared
from bytemill.conversion.building.text_draft import TextDraft
from bytemill.conversion.check.sample_sets import samples_by_tower
from bytemill.conversion.options import Options
from bytemill.conversion.progress import Progress
from bytemill.conversion.recognition import TwoTowerFolder
from bytemill.errors import UnsupportedModel
from bytemill.inputs.matching import Matching

_MOST_LOGIT = 20


class TwoTowerDraft(TextDraft):
    def __init__(self, model: TwoTowerFolder, options: Options, progress: Progress) -> None:
        options.refuse(("pooling", "labels", "boxes"), "not for a model that embeds both texts and images")
        texts, photos = samples_by_tower(options.samples)
        super().__init__(model.text, replace(options, samples=texts), progress)
        image_options = replace(options, samples=photos, preprocess=options.preprocess or model.processor)
        self._image = ImageDraft(model.image, image_options, progress)
        self.kind, self.inputs = model.kind, {**self.inputs, **self._image.inputs}
        if model.text.config.get("model_type", "") == "siglip":
            scale, bias = (self._body.read(name, (1,)).item() for name in ("logit_scale", "logit_bias"))
        else:
            scale, bias = self._body.read("logit_scale", ()).item(), None
        if max(scale, abs(bias or 0) / 1000) > _MOST_LOGIT:
            raise UnsupportedModel("the model's logit_scale or logit_bias is too large to have been trained")
        # Rounding to float32 hides any difference between the C libraries' exponentials.
        scale = float(np.float32(math.exp(scale)))
        self._matching = Matching(scale=scale, bias=bias or 0.0, activation="softmax" if bias is None else "sigmoid")

    @property
    def towers(self) -> tuple[Draft, ...]:
        self._image.source_bytes = self.source_bytes
        return self, self._image

    def finish(self, graph: Builder, x: str) -> tuple[Declared, Mapping[str, str]]:
        self._checkpoint.refuse_unused([f"{self._prefix}text_"])
        outputs, metadata = super().finish(graph, x)
        image_outputs, image_metadata = self._image.build(graph)
        return {**outputs, **image_outputs}, {**metadata, **image_metadata, Matching.key: self._matching.serialize()}
