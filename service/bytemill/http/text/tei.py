"""The routes of Hugging Face's text-embeddings-inference. That serves one model, so `model` is our addition."""

from typing import Annotated, Any

import orjson
from fastapi import Response
from pydantic import BaseModel, Field, SkipValidation

from bytemill.errors import TextLimit
from bytemill.http.context import TheEngine, TheExchange
from bytemill.http.exchange import Reply
from bytemill.http.refusals import ErrorForm
from bytemill.http.routing import Router
from bytemill.http.server_routes import not_ready_because
from bytemill.http.text import bodies
from bytemill.inputs.description import Description
from bytemill.inputs.text import SLICE_TOKENS, Item, Text
from bytemill.inputs.tokenizer import Piece
from bytemill.serving.descriptions import VERSION
from bytemill.serving.directory import ANY_KIND
from bytemill.serving.errors import BadField, EmptyInput, Unavailable
from bytemill.serving.failures import Failure
from bytemill.serving.scheduling.scheduler import BATCH_REQUESTS
from bytemill.serving.scores import best_first, scores_of
from bytemill.serving.text_checks import check_count

_ENTRY_BYTES = 256  # for each score or token in a reply, counting the time that it takes to build
_MAX_LISTED_CHARACTERS = 2**18  # each token that /tokenize lists takes several Python objects
_TYPES = {"overloaded": "Overloaded", "unavailable": "Unhealthy", "timeout": "Overloaded", "internal": "Backend"}
_MODEL_TYPES = {"embedder": "embedding", "reranker": "reranker", "classifier": "classifier"}


class TeiRefusal(BaseModel):
    error: str
    error_type: str = Field(description="`Empty`, `Validation`, `Overloaded`, `Unhealthy` or `Backend`.")


class EmbedRequest(bodies.NamingRequest):
    inputs: bodies.Texts
    normalize: bool | None = Field(None, description="True by default.")
    dimensions: bodies.Positive | None = Field(None, description="Keep this many values, before normalizing.")


class RerankRequest(bodies.NamingRequest):
    query: bodies.OneText
    texts: Annotated[list[str], SkipValidation]
    raw_scores: bool | None = Field(None, description="Give logits in place of probabilities.")
    return_text: bool | None = None


class PredictRequest(bodies.NamingRequest):
    inputs: Annotated[str | list[str] | list[list[str]], SkipValidation] = Field(
        description='A text, a pair as `["a", "b"]`, or a batch as `[["a"], ["b", "c"]]`.'
    )
    raw_scores: bool | None = Field(None, description="Give logits in place of probabilities.")


class TokenizeRequest(bodies.NamingRequest):
    inputs: bodies.Texts
    add_special_tokens: bool | None = Field(None, description="True by default.")


class Rank(BaseModel):
    index: int
    score: float
    text: str | None = None


class Prediction(BaseModel):
    label: str
    score: float


class Token(BaseModel):
    id: int
    text: str
    special: bool
    start: int | None = Field(description="In bytes of UTF-8.")
    stop: int | None


class Info(BaseModel):
    model_id: str
    served_model_name: str
    model_sha: None = None
    model_dtype: str
    model_type: dict[str, dict[str, Any]]
    max_concurrent_requests: int
    max_input_length: int
    max_batch_tokens: int
    max_batch_requests: int
    max_client_batch_size: int
    auto_truncate: bool = True
    tokenization_workers: int
    version: str
    sha: None = None
    docker_label: None = None


def _refusal(failure: Failure, status: int) -> tuple[int, object]:
    error_type = _TYPES.get(failure.cause, "Validation")
    if isinstance(failure.error, EmptyInput):
        error_type = "Empty"
    elif isinstance(failure.error, BadField | TextLimit) or status == 400:
        status = 422
    elif failure.cause == "overloaded":
        status = 429
    return status, {"error": failure.message, "error_type": error_type}


_ERRORS, _TAG = ErrorForm(TeiRefusal, _refusal, own_statuses=(422, 429)), "Text: text-embeddings-inference"
router = Router(tags=[_TAG], errors=_ERRORS, inference=True)
about = Router(tags=[_TAG], errors=_ERRORS, cross_origin=True)
health = Router(tags=[_TAG], errors=_ERRORS, public=True)


@router.post("/embed", response_model=list[list[float]])
@router.takes(EmbedRequest, {"two texts": {"inputs": ["a cat", "a dog"]}})
async def embed(engine: TheEngine, exchange: TheExchange) -> Reply:
    """A vector for each text."""
    call = exchange.call
    request = await bodies.read_request(engine, exchange, EmbedRequest)
    model = await engine.open_text_model(call, request.model, ("embedder",))
    texts = bodies.texts_in("inputs", request.inputs)
    options = request.options(cuts=True, normalize=request.normalize is not False, dimensions=request.dimensions)
    row_bytes = model.outputs[0].shape[-1] * bodies.FLOAT_BYTES
    vectors = (await engine.run_texts(call, model, texts, options, row_bytes))["embedding"]
    return await bodies.json_reply(engine, call, len(texts) * row_bytes, lambda: bodies.json_rows(vectors))


@router.post("/rerank", response_model=list[Rank])
@router.takes(RerankRequest, {"two texts": {"query": "Where do penguins live?", "texts": ["Paris", "Antarctica"]}})
async def rerank(engine: TheEngine, exchange: TheExchange) -> Reply:
    """Order texts by how well they answer a query, the best first."""
    call = exchange.call
    request = await bodies.read_request(engine, exchange, RerankRequest)
    model = await engine.open_text_model(call, request.model, ("reranker",))
    query = bodies.text_in("query", request.query)
    texts = bodies.texts_in("texts", request.texts, allow_blank=True)
    pairs = [(query, text) for text in texts]
    row_bytes = _ENTRY_BYTES + (call.request_bytes // len(pairs) if request.return_text else 0)
    logits = (await engine.run_texts(call, model, pairs, request.options(cuts=True), row_bytes))["score"]

    def document() -> object:
        scores = logits if request.raw_scores else scores_of(logits[:, None], model.description)[:, 0]
        return [
            {"index": index, "score": scores[index]} | ({"text": texts[index]} if request.return_text else {})
            for index in best_first(logits).tolist()
        ]

    return await bodies.json_reply(engine, call, len(pairs) * row_bytes, document)


@router.post("/predict", response_model=list[Prediction] | list[list[Prediction]])
@router.takes(PredictRequest, {"one text": {"inputs": "I like it."}})
async def predict(engine: TheEngine, exchange: TheExchange) -> Reply:
    """A score for each of a classifier's labels, the best first. A batch gets a list for each of its inputs."""
    call = exchange.call
    request = await bodies.read_request(engine, exchange, PredictRequest)
    model = await engine.open_text_model(call, request.model, ("classifier", "reranker"))
    inputs: Any = request.inputs
    is_batch = isinstance(inputs, list) and any(isinstance(entry, list) for entry in inputs[:1])
    items = [_item(f"inputs[{n}]", entry) for n, entry in enumerate(inputs)] if is_batch else [_item("inputs", inputs)]
    labels = model.description.labels or ("LABEL_0",)
    (output,) = (
        await engine.run_texts(call, model, items, request.options(cuts=True), len(labels) * _ENTRY_BYTES)
    ).values()

    def document() -> object:
        logits = output.reshape(len(items), -1)
        scores = logits if request.raw_scores else scores_of(logits, model.description)
        rows = bodies.json_rows(
            [{"label": labels[index], "score": row[index]} for index in order.tolist()]
            for row, order in zip(scores, best_first(logits), strict=True)
        )
        return rows if is_batch else rows[0]

    return await bodies.json_reply(engine, call, output.size * _ENTRY_BYTES, document)


@router.post("/tokenize", response_model=list[list[Token]])
@router.takes(TokenizeRequest, {"one text": {"inputs": "a cat"}})
async def tokenize(engine: TheEngine, exchange: TheExchange) -> Reply:
    """Every token of each text, uncut."""
    call = exchange.call
    request = await bodies.read_request(engine, exchange, TokenizeRequest)
    model = await engine.open_text_model(call, request.model, ANY_KIND)
    texts = bodies.texts_in("inputs", request.inputs)
    check_count(len(texts), engine.settings.max_texts)
    if (characters := sum(map(len, texts))) > _MAX_LISTED_CHARACTERS:
        raise TextLimit(
            f"the texts have {characters:,} characters, and one request can list the tokens of "
            f"{_MAX_LISTED_CHARACTERS:,}; send fewer"
        )
    call.hold(call.request_bytes + characters * _ENTRY_BYTES)

    def listed(text: Text) -> list[orjson.Fragment]:
        add_special = request.add_special_tokens is not False
        pieces = model.front_end.pieces(text, prompt_name=request.prompt_name, add_special_tokens=add_special)
        return bodies.json_rows(map(Piece._asdict, pieces))

    # It runs no network, so it must not take a query's turn on a compute thread.
    return await call.run_in(engine.codec, lambda: Reply(orjson.dumps(list(map(listed, texts)))))


@about.get("/info")
async def info(engine: TheEngine, exchange: TheExchange, model: str | None = None) -> Info:
    """A model and the server's limits. By default it is the only embedder, or else reranker, or else classifier."""
    call, settings = exchange.call, engine.settings
    await exchange.read()
    opened = await engine.open_text_model(call, model, ANY_KIND)
    description = opened.description
    return Info(
        model_id=description.source or call.name,
        served_model_name=call.name,
        model_dtype=description.precision or "float32",
        model_type={_MODEL_TYPES[description.kind]: _details(description)},
        max_concurrent_requests=settings.max_queue,
        max_input_length=opened.front_end.settings.max_tokens,
        max_batch_tokens=max(SLICE_TOKENS, opened.front_end.settings.max_tokens),
        max_batch_requests=BATCH_REQUESTS,
        max_client_batch_size=settings.max_texts,
        tokenization_workers=settings.threads,
        version=VERSION,
    )


@health.get("/health", response_class=Response)
@health.head("/health", include_in_schema=False)
async def healthy(engine: TheEngine) -> Response:
    """As `/v2/health/ready`, with an empty body."""
    if reason := not_ready_because(engine):
        raise Unavailable(reason)
    return Response()


def _item(place: str, value: object) -> Item:
    texts = bodies.texts_in(place, value)
    if len(texts) > 2:
        raise BadField(
            place, f'{place} has {len(texts)} strings; it must be a text or a pair. A batch is [["a"], ["b"]]'
        )
    return texts[0] if len(texts) == 1 else (texts[0], texts[1])


def _details(description: Description) -> dict[str, Any]:
    if description.kind == "embedder":
        return {"pooling": "last_token" if description.pooling == "last" else description.pooling}
    return {
        "id2label": {str(index): label for index, label in enumerate(description.labels)},
        "label2id": {label: index for index, label in enumerate(description.labels)},
    }
