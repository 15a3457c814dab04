"""Routes about the server as a whole."""

import asyncio
from importlib import metadata

from fastapi import Response
from fastapi.responses import PlainTextResponse

from bytemill.http import schemas
from bytemill.http.context import TheEngine
from bytemill.http.routing import Router
from bytemill.serving.metrics import prometheus_text

VERSION = metadata.version("bytemill")
_EXTENSIONS = ["binary_tensor_data", "classification", "model_configuration", "model_repository", "statistics"]
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"

router = Router(tags=["Server"])
health = Router(tags=["Server"], public=True)


@router.get("/v2")
@router.get("/v2/", include_in_schema=False)
async def server_metadata() -> schemas.ServerMetadata:
    """The server's name, version and protocol extensions."""
    return schemas.ServerMetadata(name="bytemill", version=VERSION, extensions=_EXTENSIONS)


@health.get("/v2/health/live")
@health.head("/v2/health/live", include_in_schema=False)
async def live() -> schemas.Live:
    """Whether the process answers."""
    return schemas.Live(live=True)


@health.get("/v2/health/ready", response_model_exclude_none=True)
@health.head("/v2/health/ready", include_in_schema=False)
async def ready(engine: TheEngine, response: Response) -> schemas.Ready:
    """Whether to send requests here: 503 until the preloads finish, and while the server drains."""
    if engine.ready:
        return schemas.Ready(ready=True)
    response.status_code, response.headers["retry-after"] = 503, "1"
    reason = "the server is shutting down" if engine.draining else "the server has not finished its preloads"
    return schemas.Ready(ready=False, error=reason)


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(engine: TheEngine) -> Response:
    """Prometheus metrics, added up over the workers."""
    text = await asyncio.to_thread(prometheus_text, engine.ledger, engine.settings.memory_budget, engine.ready)
    return Response(text, media_type=_PROMETHEUS_TEXT)
