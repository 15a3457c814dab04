"""What a request to a text model is refused for before any of it runs, whichever API it came by."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from bytemill.errors import TextLimit, WrongDtype
from bytemill.inputs.description import Kind
from bytemill.inputs.text import Item
from bytemill.runtime import Model
from bytemill.runtime.text_model import TextModel
from bytemill.serving.errors import BadField, EmptyInput
from bytemill.serving.scheduling.batching import Tensors
from bytemill.serving.texts import TextOptions

_WITH_ARTICLE = {"embedder": "an embedder", "reranker": "a reranker", "classifier": "a classifier"}
_ROUTES = {"embedder": "/v1/embeddings or /embed", "reranker": "/v2/rerank or /rerank", "classifier": "/predict"}
_SIDE = "truncation_direction"
_PARAMETERS = {
    "truncate": (bool, "true or false"),
    _SIDE: (str, "'left' or 'right'"),
    "prompt_name": (str, "a string"),
    "normalize": (bool, "true or false"),
    "dimensions": (int, "a whole number"),
}


def check_kind(name: str, model: Model, kinds: Sequence[Kind]) -> TextModel:
    """Return the model if it is of one of these kinds."""
    if isinstance(model, TextModel) and model.description.kind in kinds:
        return model
    needed = " or ".join(_WITH_ARTICLE[kind] for kind in kinds)
    found, route = "not a text model", f"/v2/models/{name}/infer"
    if isinstance(model, TextModel):
        found, route = _WITH_ARTICLE[model.description.kind], _ROUTES[model.description.kind]
    raise BadField("model", f"this route needs {needed}, and model {name!r} is {found}; use {route} for it")


def check_count(count: int, most: int) -> None:
    if not count:
        raise EmptyInput("text", "the request has no texts; it needs at least one")
    if count > most:
        raise TextLimit(f"the request has {count} texts, but --max-texts is {most}; send them in several requests")


def check_options(model: TextModel, options: TextOptions) -> None:
    if (dimensions := options.dimensions) is not None:
        if model.description.kind != "embedder":
            raise BadField("dimensions", f"dimensions is for embedders, and the model is a {model.description.kind}")
        if not 1 <= dimensions <= (width := model.outputs[0].shape[-1]):
            raise BadField("dimensions", f"dimensions is {dimensions}; it must be 1 to the embedding's width, {width}")


def text_options_in(parameters: Mapping[str, Any]) -> TextOptions:
    """The options among the `parameters` of a request in the inference protocol."""
    for name, (kind, wanted) in _PARAMETERS.items():
        value = parameters.get(name)
        if value is not None and (type(value) is not kind or (name == _SIDE and value not in ("left", "right"))):
            raise BadField(name, f"parameter {name} is {reprlib.repr(value)}, but must be {wanted}")
    return TextOptions(
        truncate=parameters.get("truncate"),
        truncation_side=parameters.get(_SIDE),
        prompt_name=parameters.get("prompt_name"),
        normalize=parameters.get("normalize"),
        dimensions=parameters.get("dimensions"),
    )


def items_in(model: TextModel, feeds: Tensors) -> Sequence[Item]:
    """The texts or pairs in BYTES tensors."""
    for spec in model.inputs:
        if spec.name in feeds and feeds[spec.name].dtype.kind in "biuf":
            raise WrongDtype(spec.name, feeds[spec.name].dtype, spec.dtype)
    return model.texts_of(feeds)
