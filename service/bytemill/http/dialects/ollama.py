"""Ollama's routes for embeddings, and its list of models."""

from datetime import UTC, datetime

from pydantic import BaseModel, Field

from bytemill.http.context import TheEngine, TheExchange
from bytemill.http.dialects import bodies
from bytemill.http.exchange import Exchange, Reply
from bytemill.http.refusals import PLAIN_ERRORS
from bytemill.http.routing import Router
from bytemill.serving.answers import as_json
from bytemill.serving.engine import Engine
from bytemill.tasks.feature_extraction import EmbeddingOptions, FeatureExtraction
from bytemill.tasks.inputs import text_in, texts_in
from bytemill.tensors import Array

_TAG = ":latest"


class OllamaEmbedRequest(bodies.NamingRequest, EmbeddingOptions):
    input: bodies.Texts = Field([], description="With none, the model is only loaded.")


class OllamaEmbedReply(BaseModel):
    model: str
    embeddings: list[list[float]]
    total_duration: int = Field(description="In nanoseconds.")
    prompt_eval_count: int


class OllamaPromptRequest(bodies.NamingRequest):
    prompt: bodies.OneText


class OllamaPromptReply(BaseModel):
    embedding: list[float]


class OllamaModel(BaseModel):
    name: str
    model: str
    modified_at: datetime
    digest: str = Field(description="The hub's commit that it came from, or blank.")
    details: dict[str, str] = {"format": "onnx"}


class OllamaModels(BaseModel):
    models: list[OllamaModel]


router = Router(prefix="/api", tags=["Text: Ollama"], errors=PLAIN_ERRORS, inference=True)
models = Router(prefix="/api", tags=["Text: Ollama"], errors=PLAIN_ERRORS, cross_origin=True)


@router.post("/embed", operation_id="ollama_embed", response_model=OllamaEmbedReply)
@router.takes(OllamaEmbedRequest, {"two texts": {"input": ["a cat", "a dog"]}})
async def embed(engine: TheEngine, exchange: TheExchange) -> Reply:
    """A unit vector for each text."""
    call, request = exchange.call, await bodies.read_request(engine, exchange, OllamaEmbedRequest)
    task = await _open(engine, exchange, request)

    def document(vectors: Array | list[Array]) -> object:
        rows = bodies.json_rows(vectors)
        return {
            "model": call.name,
            "embeddings": rows,
            "total_duration": call.elapsed,
            "prompt_eval_count": call.tokens,
        }

    if request.input in (None, "", []):
        return Reply(as_json(document([])))
    options = request.for_run(cuts=True, normalize=request.normalize is not False, dimensions=request.dimensions)
    return await bodies.answer(
        engine, call, task.embed(texts_in("input", request.input, allow_blank=True), options), document
    )


@router.post("/embeddings", operation_id="ollama_embeddings", response_model=OllamaPromptReply)
@router.takes(OllamaPromptRequest, {"one text": {"prompt": "a cat"}})
async def embeddings(engine: TheEngine, exchange: TheExchange) -> Reply:
    """The older route: one text's vector, not normalized."""
    request = await bodies.read_request(engine, exchange, OllamaPromptRequest)
    task = await _open(engine, exchange, request)
    prepared = task.embed(
        [text_in("prompt", request.prompt, allow_blank=True)], request.for_run(cuts=True, normalize=False)
    )
    return await bodies.answer(engine, exchange.call, prepared, lambda vectors: {"embedding": vectors[0]})


@models.get("/tags")
async def tags(engine: TheEngine) -> OllamaModels:
    """The embedders that serve."""
    return OllamaModels(
        models=[
            OllamaModel(
                name=entry.name + _TAG,
                model=entry.name + _TAG,
                modified_at=datetime.fromtimestamp(entry.created, UTC),
                digest=entry.commit or "",
            )
            for entry in await engine.directory.entries()
            if entry.serves and entry.kind in FeatureExtraction.kinds
        ]
    )


async def _open(engine: Engine, exchange: Exchange, request: bodies.NamingRequest) -> FeatureExtraction:
    name = (bodies.model_named(exchange, request.model) or "").removesuffix(_TAG)
    model = await engine.open_wanted(exchange.call, name or None, FeatureExtraction.kinds)
    return bodies.task_of(exchange.call, model, FeatureExtraction)
