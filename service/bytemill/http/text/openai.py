"""OpenAI's routes: embeddings, and the list of models."""

import base64
import re
from typing import Literal

from pydantic import BaseModel, Field

from bytemill.errors import InvalidArgument, TextLimit
from bytemill.http.context import TheEngine, TheExchange
from bytemill.http.exchange import Reply
from bytemill.http.refusals import ErrorForm
from bytemill.http.routing import Router
from bytemill.http.text import bodies
from bytemill.serving.directory import ANY_KIND, TextEntry
from bytemill.serving.errors import BadField
from bytemill.serving.failures import Failure

_TOKEN_IDS = re.compile(rb'"input"\s*+:\s*+\[[\s\[]{0,64}+\d')
_ENTRY_BYTES = 64  # around each vector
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
    input: bodies.Texts
    encoding_format: Literal["float", "base64"] | None = Field(None, description="base64 is little-endian float32.")
    dimensions: bodies.Positive | None = Field(None, description="Keep this many values, and normalize them.")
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


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ListedModel]


def _refusal(failure: Failure, status: int) -> tuple[int, object]:
    error = failure.error
    param = error.field if isinstance(error, BadField) else "input" if isinstance(error, TextLimit) else None
    return 400 if isinstance(error, TextLimit) else status, {
        "error": {
            "message": failure.message,
            "type": _TYPES.get(status, "invalid_request_error"),
            "param": param,
            "code": _CODES.get(failure.cause, failure.cause),
        }
    }


_ERRORS = ErrorForm(OpenAIRefusal, _refusal)
router = Router(prefix="/v1", tags=["Text: OpenAI"], errors=_ERRORS, inference=True)
models = Router(prefix="/v1", tags=["Text: OpenAI"], errors=_ERRORS, cross_origin=True)


@router.post("/embeddings", response_model=EmbeddingsReply)
@router.takes(EmbeddingsRequest, {"two texts": {"input": ["a cat", "a dog"]}})
async def embeddings(engine: TheEngine, exchange: TheExchange) -> Reply:
    """A vector for each text."""
    call, body = exchange.call, await exchange.read()
    try:
        request = await bodies.parse_request(engine, call, EmbeddingsRequest, body)
    except InvalidArgument:
        if _TOKEN_IDS.search(body):  # too many of them to parse
            raise bodies.token_ids_refused("input") from None
        raise
    del body
    model = await engine.open_text_model(call, request.model, ("embedder",))
    texts, as_base64 = bodies.texts_in("input", request.input), request.encoding_format == "base64"
    options = request.options(normalize=request.normalize is not False, dimensions=request.dimensions)
    row_bytes = _ENTRY_BYTES + model.outputs[0].shape[-1] * (6 if as_base64 else bodies.FLOAT_BYTES)
    vectors = (await engine.run_texts(call, model, texts, options, row_bytes))["embedding"]

    def document() -> object:
        rows = [base64.b64encode(row.data).decode() for row in vectors] if as_base64 else bodies.json_rows(vectors)
        return {
            "object": "list",
            "data": [{"object": "embedding", "index": index, "embedding": row} for index, row in enumerate(rows)],
            "model": call.name,
            "usage": {"prompt_tokens": call.tokens, "total_tokens": call.tokens},
        }

    return await bodies.json_reply(engine, call, len(texts) * row_bytes, document)


@models.get("/models")
async def list_models(engine: TheEngine) -> ModelList:
    """The text models that serve."""
    return ModelList(data=[_listed(entry) for entry in await engine.directory.entries() if entry.serves])


@models.get("/models/{model:path}", include_in_schema=False)
async def one_model(engine: TheEngine, model: str) -> ListedModel:
    """One entry of the list, by its name or its `owner/name`."""
    name = await engine.directory.resolve(model, ANY_KIND)
    for entry in await engine.directory.entries():
        if entry.name == name and entry.serves:
            return _listed(entry)
    raise await engine.directory.not_found(model, ANY_KIND)


def _listed(entry: TextEntry) -> ListedModel:
    owner = entry.source.partition("/")[0] if entry.source and "/" in entry.source else "bytemill"
    return ListedModel(id=entry.name, created=entry.created, owned_by=owner, kind=entry.kind, source=entry.source)
