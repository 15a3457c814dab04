"""Cohere's rerank routes. Jina's is the first of them, and its reply's `model` and `usage` are given too."""

from typing import Annotated, Any

from pydantic import BaseModel, Field, SkipValidation

from bytemill.errors import TextLimit
from bytemill.http.context import TheEngine, TheExchange
from bytemill.http.exchange import Reply
from bytemill.http.refusals import ErrorForm
from bytemill.http.routing import Router
from bytemill.http.text import bodies
from bytemill.inputs.text import Text
from bytemill.serving.errors import BadField
from bytemill.serving.failures import Failure
from bytemill.serving.scores import best_first, sigmoid

_RESULT_BYTES = 256  # for each document, counting the time that it takes to build
_EXAMPLE = {"query": "Where do penguins live?", "documents": ["Paris is in France.", "Penguins live in Antarctica."]}


class CohereRefusal(BaseModel):
    message: str


class Document(BaseModel, extra="allow"):
    text: str


class CohereRerankRequest(bodies.NamingRequest):
    query: bodies.OneText
    documents: Annotated[list[str | Document], SkipValidation]
    top_n: bodies.Positive | None = Field(None, description="Give only this many of the best.")
    return_documents: bool | None = None
    max_tokens_per_doc: bodies.Positive | None = Field(None, description="Cut each document to this many tokens.")
    rank_fields: list[str] | None = Field(None, description='Only `["text"]` is supported.')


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


def _refusal(failure: Failure, status: int) -> tuple[int, object]:
    return 400 if isinstance(failure.error, TextLimit) else status, {"message": failure.message}


router = Router(tags=["Text: Cohere and Jina"], errors=ErrorForm(CohereRefusal, _refusal), inference=True)


@router.post("/v2/rerank", operation_id="rerank_v2", response_model=CohereRerankReply)
@router.post("/v1/rerank", operation_id="rerank_v1", response_model=CohereRerankReply)
@router.takes(CohereRerankRequest, {"two documents": _EXAMPLE})
async def rerank(engine: TheEngine, exchange: TheExchange) -> Reply:
    """Order documents by how well they answer a query."""
    call = exchange.call
    request = await bodies.read_request(engine, exchange, CohereRerankRequest)
    model = await engine.open_text_model(call, request.model, ("reranker",))
    if request.rank_fields not in (None, [], ["text"]):
        raise BadField("rank_fields", "rank_fields is not supported; join the fields into each document's text")
    query, documents = bodies.text_in("query", request.query), request.documents
    pairs = [(query, text) for text in _texts_of(documents)]
    options = request.options(cuts=True, max_second_tokens=request.max_tokens_per_doc)
    row_bytes = _RESULT_BYTES + (call.request_bytes // len(pairs) if request.return_documents else 0)
    logits = (await engine.run_texts(call, model, pairs, options, row_bytes))["score"]
    api_version = "2" if exchange.scope["path"].endswith("/v2/rerank") else "1"

    def document() -> object:
        scores, results = sigmoid(logits), []
        for index in best_first(logits, min(request.top_n or len(pairs), len(pairs))).tolist():
            results.append({"index": index, "relevance_score": scores[index]})
            if request.return_documents:
                given = documents[index]
                results[-1]["document"] = {"text": given} if isinstance(given, Text) else given
        return {
            "id": exchange.request_id,
            "model": call.name,
            "results": results,
            "meta": {"api_version": {"version": api_version}, "tokens": {"input_tokens": call.tokens}},
            "usage": {"total_tokens": call.tokens},
        }

    return await bodies.json_reply(engine, call, len(pairs) * row_bytes, document)


def _texts_of(documents: object) -> list[Text]:
    """A blank document is ranked like any other, since it may be one of many that a search found."""
    if not isinstance(documents, list):
        raise BadField("documents", f"documents is {bodies.shown(documents)}; it must be a list")
    for index, document in enumerate(documents):
        if isinstance(document, dict) and not isinstance(document.get("text"), Text):
            raise BadField("documents", f"documents[{index}] has no text; it must be a string, or have one as `text`")
    texts = [document["text"] if isinstance(document, dict) else document for document in documents]
    return bodies.texts_in("documents", texts, allow_blank=True)
