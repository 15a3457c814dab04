"""Routes about the server as a whole."""

from fastapi import Response

from bytemill.http import schemas
from bytemill.http.context import TheEngine
from bytemill.http.routing import Router
from bytemill.serving.descriptions import SERVER
from bytemill.serving.engine import Engine

_NOT_PRELOADED = "the server has not finished its preloads, or one of those models cannot answer; its log says which"

router = Router(tags=["Server"], cross_origin=True)
health = Router(tags=["Server"], public=True)


@router.get("/v2")
@router.get("/v2/", include_in_schema=False)
async def server_metadata() -> schemas.ServerMetadata:
    """The server's name, version and protocol extensions."""
    return schemas.ServerMetadata(**SERVER)


@health.get("/v2/health/live")
async def live() -> schemas.Live:
    """Whether the process answers."""
    return schemas.Live(live=True)


@health.get("/v2/health/ready", response_model_exclude_none=True)
async def ready(engine: TheEngine, response: Response) -> schemas.Ready:
    """Whether to send requests here: 503 while a given or preloaded model cannot answer, and in a drain."""
    if (reason := not_ready_because(engine)) is None:
        return schemas.Ready(ready=True)
    response.status_code, response.headers["retry-after"] = 503, "1"
    return schemas.Ready(ready=False, error=reason)


def not_ready_because(engine: Engine) -> str | None:
    if engine.ready:
        return None
    return "the server is shutting down" if engine.draining else _NOT_PRELOADED
