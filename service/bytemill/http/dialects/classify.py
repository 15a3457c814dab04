"""The classify route: inputs as people have them in, and the likeliest labels out."""

from pydantic import BaseModel, Field

from bytemill.errors import InvalidArgument
from bytemill.http.context import TheEngine, TheExchange
from bytemill.http.dialects import bodies
from bytemill.http.exchange import Exchange, Reply
from bytemill.http.routing import Router
from bytemill.inputs.image_files import looks_like_image
from bytemill.tasks.classification import Classes
from bytemill.tasks.image_classification import DEFAULT_TOP, ImageClassification
from bytemill.tasks.inputs import texts_in
from bytemill.tasks.text_classification import TextClassification

_TOP = {
    "name": "top",
    "in": "query",
    "description": "How many classes to give for each input.",
    "schema": {"type": "integer", "minimum": 1, "default": DEFAULT_TOP},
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

    The body is an image file for an image model, and JSON for a text model.
    """
    call, top = exchange.call, _top(exchange)
    body = await exchange.read()
    model = await engine.open(call)  # which says what the body must be
    if model.image_settings or looks_like_image(body):
        bodies.check_takes_images(call, model)
        of_images = bodies.task_of(call, model, ImageClassification).with_labels(await engine.labels(call))
        request = of_images.classify([body], top)
    else:
        of_texts = bodies.task_of(call, model, TextClassification).with_labels(await engine.labels(call))
        given = await bodies.parse_request(engine, call, ClassifyRequest, body)
        request = of_texts.classify(texts_in("text", given.text), given.for_run(), top)

    def document(classes: Classes) -> object:
        assert call.version is not None
        rows = ([{"index": number, "label": label, "score": score} for number, label, score in row] for row in classes)
        return {"model_name": call.name, "model_version": str(call.version.number), "results": bodies.json_rows(rows)}

    return await bodies.answer(engine, call, request, document)


def _top(exchange: Exchange) -> int:
    if (text := bodies.query_value(exchange, "top")) is None:
        return DEFAULT_TOP
    if not (text.isascii() and text.isdigit() and len(text) < 19 and int(text)):
        raise InvalidArgument(f"top is {text[:40]!r}, but must be a whole number, 1 or more")
    return int(text)
