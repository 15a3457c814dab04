"""Puts a network behind the front end that its file's metadata describes."""

from collections.abc import Mapping

from bytemill.errors import UnsupportedModel
from bytemill.inputs.description import DESCRIPTION_KEY, TOKENIZER_KEY, Description
from bytemill.inputs.text import TextFrontEnd
from bytemill.runtime.model import Model
from bytemill.runtime.text_model import TextModel
from bytemill.tensors import Array


def with_front_end(network: Model, metadata: Mapping[str, Array]) -> Model:
    if DESCRIPTION_KEY not in metadata:
        return network
    description = Description.parse(metadata[DESCRIPTION_KEY].tobytes())
    if description.text is None or TOKENIZER_KEY not in metadata:
        raise UnsupportedModel(f"the model is described as a text {description.kind}, but it holds no tokenizer")
    return TextModel(network, description, TextFrontEnd(description.text, metadata[TOKENIZER_KEY].tobytes()))
