"""Puts a network behind the front end that its file's metadata describes, and gives it its labels."""

from collections.abc import Mapping

from bytemill.errors import UnsupportedModel
from bytemill.inputs.description import DESCRIPTION_KEY, TOKENIZER_KEY, Description
from bytemill.inputs.image_settings import ImageSettings
from bytemill.inputs.labels import Labels
from bytemill.inputs.matching import Matching
from bytemill.inputs.static_text import StaticFrontEnd
from bytemill.inputs.text import TextFrontEnd
from bytemill.runtime.image_model import ImageModel
from bytemill.runtime.model import Model
from bytemill.runtime.static_model import StaticModel
from bytemill.runtime.text_model import TextModel
from bytemill.runtime.two_towers import TwoTowerModel
from bytemill.tasks import image_tasks, text_tasks, tower_tasks
from bytemill.tensors import Array


def with_front_end(network: Model, metadata: Mapping[str, Array], image_tower: Model | None = None) -> Model:
    if image_tower:
        return _two_tower_model(network, image_tower, metadata)
    labels = Labels.parse(metadata[Labels.key].tobytes()) if Labels.key in metadata else None
    model = network
    if DESCRIPTION_KEY in metadata:
        model = _text_model(network, metadata)
    elif ImageSettings.key in metadata:
        from bytemill.inputs.images import ImageFrontEnd  # imports Pillow

        settings = ImageSettings.parse(metadata[ImageSettings.key].tobytes())
        model = ImageModel(network, ImageFrontEnd(settings))
        model.known_tasks = image_tasks(settings, model.inputs, model.outputs, labels)
    model.labels = labels or model.labels
    return model


def _two_tower_model(text_tower: Model, image_tower: Model, metadata: Mapping[str, Array]) -> Model:
    if not metadata.keys() >= {DESCRIPTION_KEY, ImageSettings.key}:
        raise UnsupportedModel(f"a model with two towers needs {DESCRIPTION_KEY} and {ImageSettings.key}")
    text = _text_model(text_tower, metadata)
    model = TwoTowerModel(text, with_front_end(image_tower, {ImageSettings.key: metadata[ImageSettings.key]}))
    matching = Matching.parse(metadata[Matching.key].tobytes())
    model.known_tasks = [*text.known_tasks, *tower_tasks(matching, model.outputs[0].shape[1])]
    return model


def _text_model(network: Model, metadata: Mapping[str, Array]) -> TextModel:
    description = Description.parse(metadata[DESCRIPTION_KEY].tobytes())
    description = description.model_copy(update={"precision": network.precision})  # loading may have narrowed it
    if description.text is None or TOKENIZER_KEY not in metadata:
        raise UnsupportedModel(f"the model is described as a text {description.kind}, but it holds no tokenizer")
    tokenizer = metadata[TOKENIZER_KEY].tobytes()
    if description.text.static:
        model: TextModel = StaticModel(network, description, StaticFrontEnd(description.text, tokenizer))
    else:
        model = TextModel(network, description, TextFrontEnd(description.text, tokenizer))
    model.known_tasks = text_tasks(description, model.answers.width, model.front_end.tokenizer)
    if description.kind in ("classifier", "tagger"):
        model.labels = Labels(
            names=description.labels, multi_label=description.multi_label, activation=description.activation
        )
    return model
