"""A model with a tower for texts and one for images, whose vectors can be compared, such as CLIP."""

import copy
from collections.abc import Mapping

from bytemill.errors import BadField, InvalidArgument, UnsupportedModel
from bytemill.graph.ir.nodes import Node
from bytemill.inputs.image_settings import IMAGE_INPUT
from bytemill.inputs.options import RunOptions
from bytemill.runtime.model import Feeds, FrontedModel, Model
from bytemill.runtime.schedule import Cost
from bytemill.runtime.work import Limits, Work
from bytemill.tasks.inputs import is_image, listed
from bytemill.tensors import Array


class TwoTowerModel(FrontedModel):
    """`run` takes either `text` or `image`, and hands it to that tower. Its `network` is the image tower's."""

    def __init__(self, text: Model, image: Model) -> None:
        if text.outputs != image.outputs or image.inputs[1:]:
            raise UnsupportedModel("the model's two towers must each take one input, and give embeddings of one width")
        super().__init__(image.network, text.inputs + image.inputs, text.outputs, "rows")
        self._text, self._image = text, image
        self.description, self.text_front_end = text.description, text.text_front_end
        self.image_settings = image.image_settings
        self.packed_bytes += text.packed_bytes

    @property
    def towers(self) -> tuple[Model, ...]:
        return self._text, self._image

    def run(self, feeds: Feeds, seed: int = 0) -> dict[str, Array]:
        return self._tower(feeds).run(feeds, seed)

    def work(self, feeds: Feeds, options: RunOptions, limits: Limits) -> Work:
        if (tower := self._tower(feeds)) is self._image and options.dimensions:
            raise BadField("dimensions", "here dimensions is for texts; for images, use a task or /v1/embeddings")
        return tower.work(feeds, options, limits)

    def cost(self, feeds: Feeds) -> Cost:
        return self._tower(feeds).cost(feeds)

    def steps(self, feeds: Feeds) -> list[Node]:
        return self._tower(feeds).steps(feeds)

    def profile(self, feeds: Feeds) -> list[float]:
        return self._tower(feeds).profile(feeds)

    def truncating(self) -> "TwoTowerModel":
        twin = copy.copy(self)
        twin._text, twin._limits = self._text.truncating(), Limits(truncate=True)
        return twin

    @property
    def resident_bytes(self) -> int:
        return sum(tower.resident_bytes for tower in self.towers)

    def trim(self) -> None:
        for tower in self.towers:
            tower.trim()

    def _tower(self, feeds: Feeds) -> Model:
        given = list(feeds) if isinstance(feeds, Mapping) else f"a {type(feeds).__name__}"
        if given not in (["text"], [IMAGE_INPUT]):
            raise InvalidArgument(f"the inputs are {given!s:.200}; the model takes either 'text' or {IMAGE_INPUT!r}")
        if "text" not in feeds:
            return self._image
        # Cut to the token limit, all such files would give nearly the same vector.
        for index, text in enumerate(texts if isinstance(texts := listed(feeds["text"]), list) else [texts]):
            if is_image(text):
                raise InvalidArgument(
                    f"text {index} is an image file; send images apart from texts, "
                    'or to /v1/embeddings as {"image": ...}'
                )
        return self._text
