"""What the embedding routes share: inputs that are texts or images, and vectors in base64."""

import base64
from collections.abc import Sequence
from itertools import compress

import numpy as np

from bytemill.errors import BadField
from bytemill.http.dialects import bodies
from bytemill.http.exchange import Exchange
from bytemill.inputs.description import MULTIMODAL
from bytemill.inputs.options import RunOptions
from bytemill.serving.engine import Engine
from bytemill.tasks import Request
from bytemill.tasks.feature_extraction import FeatureExtraction
from bytemill.tasks.image_feature_extraction import ImageFeatureExtraction
from bytemill.tasks.inputs import texts_in
from bytemill.tasks.task import ALSO, shown
from bytemill.tensors import Array, Tensors

_IMAGE_KEYS = ("image", "image_url", "bytes", "url")


async def embedding_request(
    engine: Engine,
    exchange: Exchange,
    model: str | None,
    field: str,
    inputs: object,
    options: RunOptions,
    are_images: bool,
) -> Request[Array]:
    """For inputs that are strings, or objects which each say whether they hold a text or an image."""
    entries = [inputs] if isinstance(inputs, dict) else inputs
    if isinstance(entries, list) and dict in map(type, entries):
        forms, contents = zip(
            *(_content(field, at, entry, are_images) for at, entry in enumerate(entries)), strict=True
        )
        if len(set(forms)) > 1:
            return await _mixed_request(engine, exchange, model, field, forms, contents, options)
        are_images, inputs = forms[0], list(contents)
    if are_images:
        of_images = await bodies.open_task(engine, exchange, model, ImageFeatureExtraction, ("image classifier",))
        return of_images.embed(inputs if isinstance(inputs, list) else [inputs], options)
    return (await bodies.open_task(engine, exchange, model, FeatureExtraction)).embed(texts_in(field, inputs), options)


async def _mixed_request(
    engine: Engine,
    exchange: Exchange,
    name: str | None,
    field: str,
    are_images: Sequence[bool],
    contents: Sequence[object],
    options: RunOptions,
) -> Request[Array]:
    """Each tower embeds its own inputs, and the vectors go back into the caller's order."""
    call, fallback = exchange.call, FeatureExtraction.kinds + ImageFeatureExtraction.kinds
    model = await engine.open_wanted(call, bodies.model_named(exchange, name), (MULTIMODAL,), fallback)
    if len(model.towers) == 1:
        raise BadField(field, f"{field} holds texts and images, and the model takes one of the two; send them apart")
    texts, files = (list(compress(contents, np.equal(are_images, wanted))) for wanted in (False, True))
    of_texts = bodies.task_of(call, model, FeatureExtraction).embed(texts_in(field, texts), options)
    of_images = bodies.task_of(call, model, ImageFeatureExtraction).embed(files, options)

    def finish(outputs: Tensors) -> Array:
        places = np.argsort(np.argsort(are_images, kind="stable"))
        return np.concatenate([of_texts.finish(outputs), outputs[ALSO]])[places]

    return Request(of_texts.feeds, options, finish, of_texts.result_bytes + of_images.result_bytes, of_images)


def in_base64(vectors: Array) -> Sequence[str]:
    return [base64.b64encode(row.data).decode() for row in vectors]


def _content(field: str, index: int, entry: object, is_image: bool) -> tuple[bool, object]:
    """Whether an entry is an image, and its text or file."""
    if not isinstance(entry, dict):
        return is_image, entry
    match [key for key in ("text", *_IMAGE_KEYS) if entry.get(key) is not None]:
        case ["text"]:
            return False, entry["text"]
        case [key]:
            return True, entry[key].get("url") if isinstance(entry[key], dict) else entry[key]
    raise BadField(field, f"{field}[{index}] is {shown(entry)}; an object must have either a text or an image")
