"""Routes that report what the server has counted. With thousands of models their replies are long, so they stream."""

from collections.abc import AsyncIterable, AsyncIterator

import orjson
from fastapi import Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse

from bytemill.http import schemas
from bytemill.http.context import Asked, TheEngine
from bytemill.http.routing import Router
from bytemill.serving.telemetry.metrics import prometheus_text
from bytemill.serving.telemetry.statistics import served_versions, triton_statistics

_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_PIECE_BYTES = 64 * 1024

router = Router(tags=["Statistics"])


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(engine: TheEngine, request: Request) -> Response:
    """Prometheus metrics, added up over the workers."""
    lines = prometheus_text(engine.ledger, engine.settings.memory_budget, engine.ready)
    return await _streamed(request, lines, _PROMETHEUS_TEXT)


@router.get("/v2/models/{name}/versions/{version}/stats", response_model=schemas.Statistics)
@router.get("/v2/models/{name}/stats", response_model=schemas.Statistics)
@router.get("/v2/models/stats", response_model=schemas.Statistics, name="all_statistics")
async def model_statistics(engine: TheEngine, request: Request, asked: Asked) -> Response:
    """Triton's statistics for the versions of one model or of all, added up over the workers."""
    keys = await served_versions(engine.catalog, request.path_params.get("name"), asked)

    async def document() -> AsyncIterator[bytes]:
        yield b'{"model_stats":['
        comma = b""
        async for entry in triton_statistics(engine.ledger, keys):
            yield comma + orjson.dumps(entry)
            comma = b","
        yield b"]}"

    return await _streamed(request, document(), "application/json")


async def _streamed(request: Request, parts: AsyncIterable[bytes], media_type: str) -> Response:
    if request.scope["http_version"] == "1.0":  # it has no chunks, and uvicorn would send them all the same
        return Response(b"".join([part async for part in parts]), media_type=media_type)
    return StreamingResponse(_in_pieces(parts), media_type=media_type)


async def _in_pieces(parts: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Many small parts, joined into pieces that are each worth a write to the socket."""
    piece = bytearray()
    async for part in parts:
        piece += part
        if len(piece) >= _PIECE_BYTES:
            yield bytes(piece)
            piece.clear()
    yield bytes(piece)
