"""The classify route: inputs as people have them in, and the likeliest labels out."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import parse_qs

import numpy as np
from pydantic import BaseModel, Field

from bytemill.errors import InvalidArgument
from bytemill.http.context import TheEngine, TheExchange
from bytemill.http.exchange import Exchange, Reply
from bytemill.http.routing import Router
from bytemill.http.text import bodies
from bytemill.inputs.description import Scoring
from bytemill.inputs.image_files import looks_like_image
from bytemill.inputs.labels import ClassNames
from bytemill.runtime import Model
from bytemill.runtime.image_model import ImageModel
from bytemill.serving.call import Call
from bytemill.serving.engine import Engine
from bytemill.serving.images import class_output, image_refused
from bytemill.serving.scores import best_first, scores_of
from bytemill.serving.text_checks import check_kind
from bytemill.tensors import Array

_DEFAULT_TOP = 5
_RESULT_BYTES = 256  # for each class in a reply, counting the time that it takes to build
_SCORE_BYTES = 32  # likewise for each class that is only scored and sorted
_TOP = {
    "name": "top",
    "in": "query",
    "description": "How many classes to give for each input.",
    "schema": {"type": "integer", "minimum": 1, "default": _DEFAULT_TOP},
}


class ClassifyRequest(bodies.TextRequest):
    text: bodies.Texts


class ClassScore(BaseModel):
    index: int
    label: str | None
    score: float = Field(description="A probability, or a regression's value.")


class ClassifyReply(BaseModel):
    model_name: str
    model_version: str
    results: list[list[ClassScore]] = Field(description="For each input, its classes, the best first.")


class _Classified(NamedTuple):
    """`values` is `[inputs, classes]`: logits, unless the network has made them probabilities."""

    values: Array
    labels: Sequence[str]
    scoring: Scoring


router = Router(prefix="/v2/models", tags=["Inference"], inference=True)


@router.post(
    "/{name}/versions/{version}/classify",
    operation_id="classify_version",
    response_model=ClassifyReply,
    openapi_extra={"parameters": [_TOP]},
)
@router.post(
    "/{name}/classify", operation_id="classify", response_model=ClassifyReply, openapi_extra={"parameters": [_TOP]}
)
@router.takes(ClassifyRequest, {"two texts": {"text": ["I like it.", "What a waste of time."]}}, file=True)
async def classify(engine: TheEngine, exchange: TheExchange) -> Reply:
    """The likeliest classes of each input, with their labels and probabilities.

    The body is a JPEG, PNG or WebP file for an image model, and JSON for a text model.
    """
    call, top = exchange.call, _top(exchange)
    body = await exchange.read()
    model = await engine.open(call)  # which says what the body must be
    if isinstance(model, ImageModel):
        found = await _classify_image(engine, call, model, body)
    elif looks_like_image(body):
        raise image_refused(call.name, model)
    else:
        found = await _classify_texts(engine, call, model, body, top)
    inputs, classes = found.values.shape
    size = inputs * (min(top, classes) * _RESULT_BYTES + classes * _SCORE_BYTES)
    return await bodies.json_reply(engine, call, size, lambda: _document(call, found, top))


async def _classify_image(engine: Engine, call: Call, model: ImageModel, file: bytes) -> _Classified:
    name = class_output(call.name, model)
    scores = (await engine.run(call, await engine.image_feeds(call, file)))[name]
    labels = (await engine.labels(call)).get(name, ClassNames()).names
    scoring = Scoring(activation="none") if name in model.settings.probability_outputs else model.labels or Scoring()
    values = scores.reshape(1, -1).astype(np.float32, copy=False)
    return _Classified(values, labels, scoring)


async def _classify_texts(engine: Engine, call: Call, model: Model, body: bytes, top: int) -> _Classified:
    classifier = check_kind(call.name, model, ("classifier",))
    request = await bodies.parse_request(engine, call, ClassifyRequest, body)
    texts, description = bodies.texts_in("text", request.text), classifier.description
    row_bytes = min(top, len(description.labels)) * _RESULT_BYTES
    outputs = await engine.run_texts(call, classifier, texts, request.options(), row_bytes)
    return _Classified(outputs["logits"], description.labels, description)


def _top(exchange: Exchange) -> int:
    query = parse_qs(exchange.scope["query_string"].decode("latin-1"), keep_blank_values=True)
    text = query.get("top", [str(_DEFAULT_TOP)])[-1]
    if not (text.isascii() and text.isdigit() and len(text) < 19 and int(text)):
        raise InvalidArgument(f"top is {text[:40]!r}, but must be a whole number, 1 or more")
    return int(text)


def _document(call: Call, found: _Classified, top: int) -> object:
    assert call.version is not None
    values, labels = found.values, found.labels
    scores = scores_of(values, found.scoring)
    results = bodies.json_rows(
        [
            {"index": index, "label": labels[index] if index < len(labels) else None, "score": row[index]}
            for index in order.tolist()
        ]
        for row, order in zip(scores, best_first(values, top), strict=True)
    )
    return {"model_name": call.version.name, "model_version": str(call.version.number), "results": results}
