"""What FastAPI hands to a route: the worker's parts, the exchange, and the names in the path."""

from typing import Annotated, TypeVar

from fastapi import Depends, Path, Request
from pydantic import BaseModel

from bytemill.http.exchange import Exchange
from bytemill.serving.engine import Engine
from bytemill.serving.management.changes import Management
from bytemill.tasks.task import validated
from bytemill.wire.json_objects import parse_object

EXCHANGE = "bytemill.exchange"  # the scope's key under which FastAPI's routes find it

Document = TypeVar("Document", bound=BaseModel)


# Each is a coroutine, or FastAPI would call it on a thread.
async def _engine(request: Request) -> Engine:
    return (await _exchange(request)).service.engine


async def _exchange(request: Request) -> Exchange:
    exchange: Exchange = request.scope[EXCHANGE]
    return exchange


async def _management(request: Request) -> Management:
    exchange = await _exchange(request)
    return await exchange.service.management_for(exchange)


async def _version(request: Request) -> str | None:
    return request.path_params.get("version")


TheEngine = Annotated[Engine, Depends(_engine)]
TheExchange = Annotated[Exchange, Depends(_exchange)]
Admin = Annotated[Management, Depends(_management)]  # refuses a caller who may not change models
Name = Annotated[str, Path()]
Asked = Annotated[str | None, Depends(_version)]  # one function serves a route with and without /versions/


def parse_document(kind: type[Document], body: bytes) -> Document:
    """A small JSON body, whatever its Content-Type. An empty one has the defaults."""
    return validated(kind, parse_object(body) if body.strip() else {})
