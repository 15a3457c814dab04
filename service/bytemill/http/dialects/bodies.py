"""What the dialects share: reading a JSON body whatever its Content-Type, finding its task, and writing a reply."""

import io
from collections.abc import Callable, Iterable
from itertools import chain, islice
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl

import orjson
from pydantic import BaseModel, Field, SkipValidation

from bytemill.errors import BadField, InvalidArgument
from bytemill.http.exchange import Exchange, Reply
from bytemill.inputs.description import Kinds
from bytemill.runtime import Model
from bytemill.serving.answers import INLINE_BYTES, as_json, written
from bytemill.serving.call import Call
from bytemill.serving.engine import Engine
from bytemill.tasks.task import Request, Result, Task, TextOptions, validated
from bytemill.wire.json_objects import parse_texts

_FEW_ROWS = 4
_ROUTES = {"an embedder": "/v1/embeddings or /embed", "a reranker": "/v2/rerank or /rerank", "a classifier": "/predict"}

# Routes check these themselves: pydantic's errors for a union list every way in which it failed.
OneText = Annotated[str, SkipValidation]
Texts = Annotated[str | list[str], SkipValidation]


class Parameters(BaseModel):
    timeout: int = Field(0, ge=0, lt=2**64, description="Microseconds after which the request is dropped.")


class TextRequest(TextOptions):
    """The fields that every route takes. A null counts as left out, and unknown fields are ignored."""

    parameters: Parameters | None = None


class NamingRequest(TextRequest):
    model: str | None = Field(
        None, description="A served name, or the `owner/name` that it came from. Without it, the default model answers."
    )


Body = TypeVar("Body", bound=TextRequest)
SomeTask = TypeVar("SomeTask", bound=Task[Any, Any])


async def read_request(engine: Engine, exchange: Exchange, kind: type[Body]) -> Body:
    """Admit the request, and read its body and its deadline."""
    return await parse_request(engine, exchange.call, kind, await exchange.read())


async def parse_request(engine: Engine, call: Call, kind: type[Body], body: bytes) -> Body:
    """As `read_request`, for a route that has read the body itself."""
    began = call.clock.now()
    if len(body) <= INLINE_BYTES:
        request = _parse(kind, body)
    else:
        call.hold(2 * len(body))  # its texts are copied out of it
        request = await call.run_in(engine.codec, _parse, kind, body)
    call.spent("decode", began)
    if request.parameters:
        call.allow(request.parameters.timeout)
    return request


def query_value(exchange: Exchange, name: str) -> str | None:
    if not (query := exchange.scope["query_string"]):
        return None
    return dict(parse_qsl(query.decode("latin-1"), keep_blank_values=True)).get(name)


def model_named(exchange: Exchange, in_body: str | None) -> str | None:
    """The URL overrules the body, in which some clients insist on a name of their own."""
    return query_value(exchange, "model") or in_body


async def open_task(
    engine: Engine, exchange: Exchange, in_body: str | None, kind: type[SomeTask], fallback: Kinds = ()
) -> SomeTask:
    """The task of this kind, of the model that the request names or else of the default one."""
    model = await engine.open_wanted(exchange.call, model_named(exchange, in_body), kind.kinds, fallback)
    return task_of(exchange.call, model, kind)


def task_of(call: Call, model: Model, kind: type[SomeTask]) -> SomeTask:
    for task in model.known_tasks:
        if isinstance(task, kind):
            return task
    raise wrong_model(call, model, kind.noun)


def wrong_model(call: Call, model: Model, needed: str) -> BadField:
    found, route = "not one" if model.image_settings else "not a text model", f"/v2/models/{call.name}/infer"
    if model.known_tasks:
        found = model.known_tasks[0].noun
        route = _ROUTES.get(found, f"/models/{call.name}")
    return BadField("model", f"this route needs {needed}, and model {call.name!r} is {found}; use {route} for it")


def check_takes_images(call: Call, model: Model) -> None:
    """For a body that is an image file."""
    if not model.image_settings:
        tensors = "tensors; to send it photos, convert it with `bytemill convert --preprocess`"
        takes = "text, in a JSON body" if model.description else tensors
        raise InvalidArgument(f"the body is an image file, and model {call.name!r} takes {takes}")


async def answer(
    engine: Engine, call: Call, request: Request[Result], document: Callable[[Result], object], more_bytes: int = 0
) -> Reply:
    """Run a task's request, and reply with the document for its result, which may take `more_bytes` than that."""
    return Reply(await written(engine, call, request, lambda result: as_json(document(result)), more_bytes))


def json_rows(rows: Iterable[Any]) -> object:
    """An array. Of many rows each is written by a call of its own, so that other threads get turns in between."""
    rest = iter(rows)
    if len(first := list(islice(rest, _FEW_ROWS))) < _FEW_ROWS:
        return first
    array = io.BytesIO()  # the rows are not kept, since orjson leaves kilobytes spare in each
    for row in chain(first, rest):
        array.write(b"," if array.tell() else b"[")
        array.write(as_json(row))
    array.write(b"]")
    return orjson.Fragment(array.getvalue())


def _parse(kind: type[Body], body: bytes) -> Body:
    if not body:
        raise InvalidArgument("the body is empty; it must be a JSON object")
    return validated(kind, parse_texts(body))
