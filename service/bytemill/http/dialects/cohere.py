"""Cohere's rerank and embed routes. Jina's rerank is the first of them, and its `model` and `usage` are given too."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, SkipValidation, model_validator

from bytemill.errors import BadField
from bytemill.http.context import TheEngine, TheExchange
from bytemill.http.dialects import bodies
from bytemill.http.dialects.vectors import embedding_request, in_base64
from bytemill.http.exchange import Exchange, Reply
from bytemill.http.refusals import ErrorForm
from bytemill.http.routing import Router
from bytemill.inputs.description import Activation
from bytemill.inputs.text import Text
from bytemill.serving.engine import Engine
from bytemill.tasks.inputs import text_in, texts_in
from bytemill.tasks.task import Positive, shown
from bytemill.tasks.text_ranking import Ranking, TextRanking
from bytemill.tensors import Array

_EXAMPLE = {"query": "Where do penguins live?", "documents": ["Paris is in France.", "Penguins live in Antarctica."]}

# The names that models give to the prompt for each `input_type`.
_PROMPTS = {
    "search_query": ("query", "search_query"),
    "search_document": ("document", "passage", "corpus", "search_document"),
    "classification": ("classification", "Classification"),
    "clustering": ("clustering", "Clustering"),
}
# Each form of unit vectors. Bytes have one fixed scale, so that vectors from different requests can be compared.
_FORMS: dict[str, Callable[[Array], object]] = {
    "float": bodies.json_rows,
    "base64": in_base64,
    "int8": lambda vectors: np.rint(vectors * 127).astype(np.int8),
    "uint8": lambda vectors: (np.rint(vectors * 127) + 128).astype(np.uint8),
    "binary": lambda vectors: (np.packbits(vectors > 0, axis=1) ^ 128).view(np.int8),
    "ubinary": lambda vectors: np.packbits(vectors > 0, axis=1),
}
_CUTS: dict[str, dict[str, object]] = {
    "NONE": {"truncate": False},
    "START": {"truncate": True, "truncation_direction": "left"},
    "END": {"truncate": True, "truncation_direction": "right"},
}


class CohereRefusal(BaseModel):
    message: str


class Document(BaseModel, extra="allow"):
    text: str


class RerankOptions(bodies.NamingRequest):
    query: bodies.OneText
    top_n: Positive | None = Field(None, description="Give only this many of the best.")
    return_documents: bool | None = None
    max_tokens_per_doc: Positive | None = Field(None, description="Cut each document to this many tokens.")
    rank_fields: list[str] | None = Field(None, description='Only `["text"]` is supported.')


class CohereRerankRequest(RerankOptions):
    documents: Annotated[list[str | Document], SkipValidation]


class CohereEmbedRequest(bodies.NamingRequest):
    """`truncate` may also be Cohere's `NONE`, `START` or `END`."""

    texts: Annotated[list[str] | None, SkipValidation] = None
    images: Annotated[list[str] | None, SkipValidation] = Field(None, description="`data:` URIs.")
    inputs: Annotated[list[dict[str, Any]] | None, SkipValidation] = Field(None, description="Each has one `content`.")
    input_type: Literal["search_document", "search_query", "classification", "clustering", "image"] | None = Field(
        None, description="Picks the model's prompt of that kind, if it has one."
    )
    embedding_types: list[Literal["float", "base64", "int8", "uint8", "binary", "ubinary"]] | None = None
    output_dimension: Positive | None = Field(None, description="Keep this many values, and normalize them.")
    max_tokens: Positive | None = Field(None, description="Cut each text to this many tokens.")

    @model_validator(mode="before")
    @classmethod
    def _read_truncate(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(word := fields.get("truncate"), str):
            return fields
        return fields | _CUTS.get(word.upper(), {})


class CohereEmbedReply(BaseModel):
    id: str
    response_type: str
    embeddings: dict[str, list[Any]] | list[list[float]] = Field(description="By type, except on /v1 with no types.")
    texts: list[str]
    meta: dict[str, Any]


class RerankResult(BaseModel):
    index: int
    relevance_score: float = Field(description="From 0 to 1.")
    document: Document | None = None


class CohereRerankReply(BaseModel):
    id: str
    model: str
    results: list[RerankResult] = Field(description="The best first.")
    meta: dict[str, Any]
    usage: dict[str, int]


_ERRORS = ErrorForm(CohereRefusal, lambda failure, status: (status, {"message": failure.message}))
router = Router(tags=["Text: Cohere and Jina"], errors=_ERRORS, inference=True)


@router.post("/v2/rerank", operation_id="rerank_v2", response_model=CohereRerankReply)
@router.post("/v1/rerank", operation_id="rerank_v1", response_model=CohereRerankReply)
@router.takes(CohereRerankRequest, {"two documents": _EXAMPLE})
async def rerank(engine: TheEngine, exchange: TheExchange) -> Reply:
    """Order documents by how well they answer a query."""
    request = await bodies.read_request(engine, exchange, CohereRerankRequest)
    return await rerank_documents(engine, exchange, request, request.documents)


@router.post("/v2/embed", operation_id="embed_v2", response_model=CohereEmbedReply)
@router.post("/v1/embed", include_in_schema=False)
@router.takes(CohereEmbedRequest, {"two texts": {"texts": ["a cat", "a dog"], "input_type": "search_document"}})
async def embed(engine: TheEngine, exchange: TheExchange) -> Reply:
    """A unit vector for each text or image, in each of the forms that are asked for."""
    call, request = exchange.call, await bodies.read_request(engine, exchange, CohereEmbedRequest)
    given = {field: value for field in ("texts", "images", "inputs") if (value := getattr(request, field))}
    if len(given) != 1:
        raise BadField("texts", "the body must have one of texts, images and inputs, with at least one entry")
    ((field, inputs),) = given.items()
    options = request.for_run(
        cuts=True, normalize=True, dimensions=request.output_dimension, max_text_tokens=request.max_tokens
    )
    inputs = _contents_of(inputs) if field == "inputs" else inputs
    prepared = await embedding_request(engine, exchange, request.model, field, inputs, options, field == "images")
    if (front_end := (await engine.open(call)).text_front_end) and options.prompt_name is None:
        prompt_name = _prompt_for(request.input_type, front_end.settings.prompts)
        prepared = prepared._replace(options=options._replace(prompt_name=prompt_name))
    forms = dict.fromkeys(request.embedding_types or ["float"])
    by_type = bool(request.embedding_types) or _api_version(exchange) == "2"

    def document(vectors: Array) -> object:
        embeddings = {form: _FORMS[form](vectors) for form in forms}
        return {
            "id": exchange.request_id,
            "response_type": "embeddings_by_type" if by_type else "embeddings_floats",
            "embeddings": embeddings if by_type else embeddings["float"],
            "texts": texts_in(field, inputs) if field == "texts" else [],
            "meta": {"api_version": {"version": _api_version(exchange)}, "billed_units": {"input_tokens": call.tokens}},
        }

    more_bytes = call.request_bytes + (prepared.result_bytes if len(forms) > 1 else 0)
    return await bodies.answer(engine, call, prepared, document, more_bytes)


async def rerank_documents(
    engine: Engine, exchange: Exchange, request: RerankOptions, documents: Any, activation: Activation = "sigmoid"
) -> Reply:
    """This API promises a score from 0 to 1, whatever the model's own activation is."""
    call, task = exchange.call, await bodies.open_task(engine, exchange, request.model, TextRanking)
    if request.rank_fields not in (None, [], ["text"]):
        raise BadField("rank_fields", "rank_fields is not supported; join the fields into each document's text")
    options = request.for_run(cuts=True, max_text_tokens=request.max_tokens_per_doc)
    prepared = task.rank(
        text_in("query", request.query), _texts_of(documents), options, top=request.top_n, activation=activation
    )

    def document(ranking: Ranking) -> object:
        results = [{"index": rank["index"], "relevance_score": rank["score"]} for rank in ranking]
        for result in results if request.return_documents else ():
            given = documents[result["index"]]
            result["document"] = {"text": given} if isinstance(given, Text) else given
        return {
            "id": exchange.request_id,
            "model": call.name,
            "results": results,
            "meta": {"api_version": {"version": _api_version(exchange)}, "tokens": {"input_tokens": call.tokens}},
            "usage": {"prompt_tokens": call.tokens, "total_tokens": call.tokens},
        }

    return await bodies.answer(engine, call, prepared, document, call.request_bytes if request.return_documents else 0)


def _api_version(exchange: Exchange) -> str:
    return "2" if exchange.scope["path"].rpartition("/")[0].endswith("/v2") else "1"


def _prompt_for(input_type: str | None, prompts: Mapping[str, str]) -> str | None:
    """sentence-transformers saves a blank `query` and `document`, so a prompt with words in it comes first."""
    names = [name for name in _PROMPTS.get(input_type or "", ()) if name in prompts]
    return min(names, key=lambda name: not prompts[name], default=None)


def _contents_of(inputs: object) -> list[object]:
    contents = (
        [entry.get("content") if isinstance(entry, dict) else None for entry in inputs]
        if isinstance(inputs, list)
        else [None]
    )
    if not all(isinstance(content, list) and len(content) == 1 for content in contents):
        raise BadField("inputs", "each of inputs must be an object whose content is a list of one text or one image")
    return [content[0] for content in contents if content]


def _texts_of(documents: object) -> list[Text]:
    """A blank document is ranked like any other, since it may be one of many that a search found."""
    if not isinstance(documents, list):
        raise BadField("documents", f"documents is {shown(documents)}; it must be a list")
    for index, document in enumerate(documents):
        if isinstance(document, dict) and not isinstance(document.get("text"), Text):
            raise BadField("documents", f"documents[{index}] has no text; it must be a string, or have one as `text`")
    texts = [document["text"] if isinstance(document, dict) else document for document in documents]
    return texts_in("documents", texts, allow_blank=True)
