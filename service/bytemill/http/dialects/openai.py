"""OpenAI's routes: embeddings, and the list of models."""

import re
from typing import Annotated, Literal

from pydantic import BaseModel, Field, SkipValidation

from bytemill.errors import BadField, InvalidArgument, TextLimit
from bytemill.http.context import TheEngine, TheExchange
from bytemill.http.dialects import bodies
from bytemill.http.dialects.vectors import embedding_request, in_base64
from bytemill.http.exchange import Reply
from bytemill.http.refusals import ErrorForm
from bytemill.http.routing import Router
from bytemill.serving.directory import TEXT_KINDS, Listed
from bytemill.serving.failures import Failure
from bytemill.tasks.inputs import token_ids_refused
from bytemill.tasks.task import Positive
from bytemill.tensors import Array

_TOKEN_IDS = re.compile(rb'"input"\s*+:\s*+\[[\s\[]{0,64}+\d')
_TYPES = {401: "authentication_error", 403: "permission_error", 500: "server_error", 503: "server_error"}
_CODES = {"not_found": "model_not_found", "unauthorized": "invalid_api_key"}


class OpenAIError(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class OpenAIRefusal(BaseModel):
    error: OpenAIError


class EmbeddingsRequest(bodies.NamingRequest):
    input: Annotated[str | list[str | dict[str, str]], SkipValidation] = Field(
        description="Texts, or objects with a `text` or an `image`. An image is base64 or a `data:` URI."
    )
    modality: Literal["text", "image"] | None = Field(None, description="What the strings of `input` are.")
    encoding_format: Literal["float", "base64"] | None = Field(None, description="base64 is little-endian float32.")
    dimensions: Positive | None = Field(None, description="Keep this many values, and normalize them.")
    normalize: bool | None = Field(None, description="True by default.")


class Embedding(BaseModel):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class Usage(BaseModel):
    prompt_tokens: int
    total_tokens: int


class EmbeddingsReply(BaseModel):
    object: Literal["list"]
    data: list[Embedding]
    model: str
    usage: Usage


class ListedModel(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str
    kind: str = Field(description="`embedder`, `reranker` or `classifier`.")
    source: str | None = Field(description="The `owner/name` that it came from.")
    commit: str | None = Field(description="Its revision there.")


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ListedModel]


def _refusal(failure: Failure, status: int) -> tuple[int, object]:
    error = failure.error
    param = error.field if isinstance(error, BadField) else "input" if isinstance(error, TextLimit) else None
    return status, {
        "error": {
            "message": failure.message,
            "type": _TYPES.get(status, "invalid_request_error"),
            "param": param,
            "code": _CODES.get(failure.cause, failure.cause),
        }
    }


_ERRORS = ErrorForm(OpenAIRefusal, _refusal)
router = Router(tags=["Text: OpenAI"], errors=_ERRORS, inference=True)
models = Router(prefix="/v1", tags=["Text: OpenAI"], errors=_ERRORS, cross_origin=True)


@router.post("/embeddings", include_in_schema=False)
@router.post("/v1/embeddings", response_model=EmbeddingsReply)
@router.takes(EmbeddingsRequest, {"two texts": {"input": ["a cat", "a dog"]}})
async def embeddings(engine: TheEngine, exchange: TheExchange) -> Reply:
    """A vector for each text or image."""
    call, body = exchange.call, await exchange.read()
    try:
        request = await bodies.parse_request(engine, call, EmbeddingsRequest, body)
    except InvalidArgument:
        if _TOKEN_IDS.search(body):  # too many of them to parse
            raise token_ids_refused("input") from None
        raise
    del body
    options = request.for_run(normalize=request.normalize is not False, dimensions=request.dimensions)
    prepared = await embedding_request(
        engine, exchange, request.model, "input", request.input, options, request.modality == "image"
    )

    def document(vectors: Array) -> object:
        rows = in_base64(vectors) if request.encoding_format == "base64" else vectors
        data = ({"object": "embedding", "index": index, "embedding": row} for index, row in enumerate(rows))
        return {
            "object": "list",
            "data": bodies.json_rows(data),
            "model": call.name,
            "usage": {"prompt_tokens": call.tokens, "total_tokens": call.tokens},
        }

    return await bodies.answer(engine, call, prepared, document)


@models.get("/models")
async def list_models(engine: TheEngine) -> ModelList:
    """The text models that serve."""
    entries = await engine.directory.entries()
    return ModelList(data=[_listed(entry) for entry in entries if entry.serves and entry.kind in TEXT_KINDS])


@models.get("/models/{model:path}", include_in_schema=False)
async def one_model(engine: TheEngine, model: str) -> ListedModel:
    """One entry of the list, by its name or its `owner/name`."""
    name = await engine.directory.resolve(model, TEXT_KINDS)
    for entry in await engine.directory.entries():
        if entry.name == name and entry.serves and entry.kind in TEXT_KINDS:
            return _listed(entry)
    raise await engine.directory.not_found(model, TEXT_KINDS)


def _listed(entry: Listed) -> ListedModel:
    owner = entry.source.partition("/")[0] if entry.source and "/" in entry.source else "bytemill"
    return ListedModel(
        id=entry.name, created=entry.created, owned_by=owner, kind=entry.kind, source=entry.source, commit=entry.commit
    )
