"""The routes of Hugging Face's text-embeddings-inference. That serves one model, so `model` is our addition.

Without `raw_scores`, this API gives a reranker's scores from 0 to 1, whatever activation its folder names.
"""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Response
from pydantic import BaseModel, Field, SkipValidation

from bytemill.errors import BadField, EmptyInput, TextLimit
from bytemill.http.context import TheEngine, TheExchange
from bytemill.http.dialects import bodies, cohere, hugging_face
from bytemill.http.exchange import Exchange, Reply
from bytemill.http.refusals import ErrorForm
from bytemill.http.routing import Router
from bytemill.http.server_routes import not_ready_because
from bytemill.inputs.description import Activation, Description
from bytemill.inputs.text import SLICE_TOKENS, TextFrontEnd
from bytemill.inputs.tokenizer import Piece
from bytemill.runtime import Cost
from bytemill.runtime.work import Chore
from bytemill.serving.answers import as_json
from bytemill.serving.descriptions import VERSION
from bytemill.serving.directory import TEXT_KINDS
from bytemill.serving.engine import Engine
from bytemill.serving.errors import Unavailable
from bytemill.serving.failures import Failure
from bytemill.serving.scheduling.scheduler import BATCH_REQUESTS
from bytemill.tasks.classification import Classes
from bytemill.tasks.feature_extraction import EmbeddingOptions, FeatureExtraction
from bytemill.tasks.inputs import text_in, texts_in
from bytemill.tasks.sentence_similarity import SentenceSimilarity
from bytemill.tasks.sparse_embedding import SparseEmbedding
from bytemill.tasks.text_classification import TextClassification, item_in
from bytemill.tasks.text_ranking import TextRanking

# Listing a token takes this much memory, and as long as this many of a network's operations. It may be one character.
_TOKEN_COST, _LISTED_BYTES = Cost(640, 2**18), 128
_MOST_LISTED = 2**18
_TYPES = {"overloaded": "Overloaded", "unavailable": "Unhealthy", "timeout": "Overloaded", "internal": "Backend"}
_MODEL_TYPES = {"embedder": "embedding", "sparse embedder": "embedding", "tagger": "classifier"}


class TeiRefusal(BaseModel):
    error: str
    error_type: str = Field(description="`Empty`, `Validation`, `Overloaded`, `Unhealthy` or `Backend`.")


class TextsRequest(bodies.NamingRequest):
    inputs: bodies.Texts


class EmbedRequest(TextsRequest, EmbeddingOptions):
    pass


class RerankRequest(cohere.RerankOptions):
    """With `documents` in place of `texts`, the body and the reply are those of `/v1/rerank`."""

    texts: Annotated[list[str] | None, SkipValidation] = None
    documents: Annotated[list[str | cohere.Document] | None, SkipValidation] = None
    raw_scores: bool | None = Field(None, description="Give logits in place of probabilities.")
    return_text: bool | None = None


class PredictRequest(bodies.NamingRequest):
    inputs: Annotated[str | list[str] | list[list[str]], SkipValidation] = Field(
        description='A text, a pair as `["a", "b"]`, or a batch as `[["a"], ["b", "c"]]`.'
    )
    raw_scores: bool | None = Field(None, description="Give logits in place of probabilities.")


class TokenizeRequest(TextsRequest):
    add_special_tokens: bool | None = Field(None, description="True by default.")


class DecodeRequest(bodies.NamingRequest):
    ids: Annotated[list[int] | list[list[int]], SkipValidation]
    skip_special_tokens: bool | None = Field(None, description="True by default.")


class Rank(BaseModel):
    index: int
    score: float
    text: str | None = None


class SparseValue(BaseModel):
    index: int
    value: float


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
    model_sha: str | None = Field(description="The hub's commit that it came from.")
    model_dtype: str
    model_type: dict[str, dict[str, Any]]
    tasks: list[str]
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
    elif status == 400:
        status = 422
    elif failure.cause == "overloaded":
        status = 429
    return status, {"error": failure.message, "error_type": error_type}


_ERRORS, _TAG = ErrorForm(TeiRefusal, _refusal, own_statuses=(422, 429)), "Text: text-embeddings-inference"
router = Router(tags=[_TAG], errors=_ERRORS, inference=True)
about = Router(tags=[_TAG], errors=_ERRORS, cross_origin=True)
health = Router(tags=[_TAG], errors=_ERRORS, public=True)


@router.post("/", operation_id="default_task", response_model=list[Any])
@router.takes(hugging_face.TaskRequest, hugging_face.EXAMPLES, file=True)
async def default_task(engine: TheEngine, exchange: TheExchange) -> Reply:
    """As `/models/{name}`, for the default model of the kind that the inputs suit."""
    return await hugging_face.predict(engine, exchange, as_tei=True)


@router.post("/similarity", response_model=list[float])
@router.takes(hugging_face.TaskRequest, {"two texts": {"inputs": {"source_sentence": "a cat", "sentences": ["a dog"]}}})
async def similarity(engine: TheEngine, exchange: TheExchange) -> Reply:
    """The cosine between one text and each of some others."""
    return await hugging_face.predict(engine, exchange, SentenceSimilarity.name, as_tei=True)


@router.post("/embed", response_model=list[list[float]])
@router.takes(EmbedRequest, {"two texts": {"inputs": ["a cat", "a dog"]}})
async def embed(engine: TheEngine, exchange: TheExchange) -> Reply:
    """A vector for each text, by default of unit length."""
    request = await bodies.read_request(engine, exchange, EmbedRequest)
    task = await bodies.open_task(engine, exchange, request.model, FeatureExtraction)
    options = request.for_run(cuts=True, normalize=request.normalize is not False, dimensions=request.dimensions)
    prepared = task.embed(texts_in("inputs", request.inputs), options)
    return await bodies.answer(engine, exchange.call, prepared, bodies.json_rows)


@router.post("/embed_all", response_model=list[list[list[float]]])
@router.takes(TextsRequest, {"one text": {"inputs": "a cat"}})
async def embed_all(engine: TheEngine, exchange: TheExchange) -> Reply:
    """For each text, a vector for each of its tokens, the special ones included, before any pooling."""
    request = await bodies.read_request(engine, exchange, TextsRequest)
    task = await bodies.open_task(engine, exchange, request.model, FeatureExtraction)
    prepared = task.embed_tokens(texts_in("inputs", request.inputs), request.for_run(cuts=True))
    return await bodies.answer(engine, exchange.call, prepared, bodies.json_rows)


@router.post("/embed_sparse", response_model=list[list[SparseValue]])
@router.takes(TextsRequest, {"two texts": {"inputs": ["a cat", "a dog"]}})
async def embed_sparse(engine: TheEngine, exchange: TheExchange) -> Reply:
    """For each text, the weights that are not zero, by their words' places in the vocabulary."""
    request = await bodies.read_request(engine, exchange, TextsRequest)
    task = await bodies.open_task(engine, exchange, request.model, SparseEmbedding)
    prepared = task.embed(texts_in("inputs", request.inputs), request.for_run(cuts=True))
    return await bodies.answer(engine, exchange.call, prepared, bodies.json_rows)


@router.post("/rerank", response_model=list[Rank] | cohere.CohereRerankReply)
@router.takes(RerankRequest, {"two texts": {"query": "Where do penguins live?", "texts": ["Paris", "Antarctica"]}})
async def rerank(engine: TheEngine, exchange: TheExchange) -> Reply:
    """Order texts by how well they answer a query, the best first."""
    request = await bodies.read_request(engine, exchange, RerankRequest)
    activation: Activation = "none" if request.raw_scores else "sigmoid"
    if request.texts is None:
        if request.documents is None:
            raise BadField("texts", "the body has no texts or documents, which this route needs")
        return await cohere.rerank_documents(engine, exchange, request, request.documents, activation)
    prepared = (await bodies.open_task(engine, exchange, request.model, TextRanking)).rank(
        text_in("query", request.query),
        texts_in("texts", request.texts, allow_blank=True),
        request.for_run(cuts=True),
        activation=activation,
        with_texts=bool(request.return_text),
    )
    return await bodies.answer(engine, exchange.call, prepared, list)


@router.post("/predict", response_model=list[Prediction] | list[list[Prediction]])
@router.takes(PredictRequest, {"one text": {"inputs": "I like it."}})
async def predict(engine: TheEngine, exchange: TheExchange) -> Reply:
    """A score for each of a classifier's labels, the best first. A batch gets a list for each of its inputs."""
    call, request = exchange.call, await bodies.read_request(engine, exchange, PredictRequest)
    task = await bodies.open_task(engine, exchange, request.model, TextClassification, ("reranker",))
    task = task.with_labels(await engine.labels(call))
    inputs: Any = request.inputs
    is_batch = isinstance(inputs, list) and any(isinstance(entry, list) for entry in inputs[:1])
    items = (
        [item_in(f"inputs[{n}]", entry) for n, entry in enumerate(inputs)] if is_batch else [item_in("inputs", inputs)]
    )
    activation: Activation | None = "none" if request.raw_scores else "sigmoid" if task.count == 1 else None
    prepared = task.classify(items, request.for_run(cuts=True), None, activation)

    def document(classes: Classes) -> object:
        rows = task.answer(classes, inputs)
        return bodies.json_rows(rows) if is_batch else rows[0]

    return await bodies.answer(engine, call, prepared, document)


@router.post("/tokenize", response_model=list[list[Token]])
@router.takes(TokenizeRequest, {"one text": {"inputs": "a cat"}})
async def tokenize(engine: TheEngine, exchange: TheExchange) -> Reply:
    """Every token of each text, uncut."""
    request = await bodies.read_request(engine, exchange, TokenizeRequest)
    front_end, _ = await _open_text_model(engine, exchange, request.model)
    add_special = request.add_special_tokens is not False

    def listed(text: str) -> object:
        pieces = front_end.pieces(text, prompt_name=request.prompt_name, add_special_tokens=add_special)
        return bodies.json_rows(map(Piece._asdict, pieces))

    texts = texts_in("inputs", request.inputs)
    if sum(map(len, texts)) <= 4 * _MOST_LISTED:  # a large body's are bytes, and the limit counts characters
        texts = [text.decode() if isinstance(text, bytes) else text for text in texts]
    return await _for_each(engine, exchange, listed, texts, "characters")


@router.post("/decode", response_model=list[str])
@router.takes(DecodeRequest, {"one text": {"ids": [101, 102, 103]}})
async def decode(engine: TheEngine, exchange: TheExchange) -> Reply:
    """The text of each list of token ids."""
    request = await bodies.read_request(engine, exchange, DecodeRequest)
    front_end, _ = await _open_text_model(engine, exchange, request.model)
    ids: Any = request.ids
    rows = ids if isinstance(ids, list) and ids and isinstance(ids[0], list) else [ids]
    if not all(isinstance(row, list) and set(map(type, row)) == {int} for row in rows):
        raise BadField("ids", "ids must be a list of token ids, or a list of such lists, and none may be empty")
    skip = request.skip_special_tokens is not False
    return await _for_each(engine, exchange, lambda row: front_end.decode(row, skip_special_tokens=skip), rows, "ids")


@about.get("/info")
async def info(engine: TheEngine, exchange: TheExchange, model: str | None = None) -> Info:
    """A text model and the server's limits. Without `model`, it is the default one."""
    call, settings = exchange.call, engine.settings
    await exchange.read()
    front_end, description = await _open_text_model(engine, exchange, model)
    return Info(
        model_id=description.source or call.name,
        served_model_name=call.name,
        model_sha=description.commit,
        model_dtype=description.precision or "float32",
        model_type={_MODEL_TYPES.get(description.kind, description.kind): _details(description)},
        tasks=list((await engine.open(call)).tasks),
        max_concurrent_requests=settings.max_queue,
        max_input_length=front_end.settings.max_tokens,
        max_batch_tokens=max(SLICE_TOKENS, front_end.settings.max_tokens),
        max_batch_requests=BATCH_REQUESTS,
        max_client_batch_size=settings.max_texts,
        tokenization_workers=settings.threads,
        version=VERSION,
    )


@health.get("/health", response_class=Response)
async def healthy(engine: TheEngine) -> Response:
    """As `/v2/health/ready`, with an empty body."""
    if reason := not_ready_because(engine):
        raise Unavailable(reason)
    return Response()


async def _open_text_model(engine: Engine, exchange: Exchange, in_body: str | None) -> tuple[TextFrontEnd, Description]:
    model = await engine.open_wanted(exchange.call, bodies.model_named(exchange, in_body), TEXT_KINDS)
    if not (model.text_front_end and model.description):
        raise bodies.wrong_model(exchange.call, model, "a text model")
    return model.text_front_end, model.description


async def _for_each(
    engine: Engine, exchange: Exchange, write: Callable[[Any], object], rows: list[Any], unit: str
) -> Reply:
    """Reply with what the tokenizer makes of each row. That takes one turn, which queries may overtake."""
    engine.limits.check_texts(len(rows))
    if (size := sum(map(len, rows))) > _MOST_LISTED:
        raise TextLimit(f"the request has {size:,} {unit}, and one may have {_MOST_LISTED:,} here; send fewer")
    engine.limits.check_cost(Cost(size * _TOKEN_COST.memory_bytes, 0))
    cost = Cost(size * _TOKEN_COST.memory_bytes, (size + len(rows)) * _TOKEN_COST.work)
    chore = Chore(lambda: as_json(bodies.json_rows(map(write, rows))), cost)
    await engine.complete(exchange.call, chore, size * _LISTED_BYTES)
    return Reply(chore.result)


def _details(description: Description) -> dict[str, Any]:
    if not description.labels:
        return {"pooling": "last_token" if description.pooling == "last" else description.pooling}
    return {
        "id2label": {str(index): label for index, label in enumerate(description.labels)},
        "label2id": {label: index for index, label in enumerate(description.labels)},
    }
