"""The calls other than inference. Most only read, and their replies are the documents that HTTP gives."""

import asyncio
import reprlib
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from google.protobuf.json_format import ParseDict

from bytemill.errors import InvalidArgument, LimitExceeded
from bytemill.grpc.messages import HEALTH, INFERENCE, POOL, Message, message_class, parse, values_of
from bytemill.grpc.rpc import Answer, Rpc
from bytemill.serving import descriptions
from bytemill.serving.engine import Engine
from bytemill.serving.errors import NotFound, Unavailable
from bytemill.serving.limits import SMALL_BODY
from bytemill.serving.management.index import build_index
from bytemill.serving.management.load_request import read_load_parameters
from bytemill.serving.telemetry.statistics import served_versions, triton_statistics

_LIVENESS = "liveness"


class Method(NamedTuple):
    """One call. A `public` one needs no token. One that `streams` sends its own replies."""

    answer: Answer
    public: bool = False
    streams: bool = False


def health_of(engine: Engine, service: str) -> str:
    """The health check's status for a service's name."""
    if service in ("", INFERENCE):
        return "SERVING" if engine.ready else "NOT_SERVING"
    return "SERVING" if service == _LIVENESS else "SERVICE_UNKNOWN"


async def _reading(declared: Message, rpc: Rpc) -> bytes:
    """For the call that is `declared` in a .proto file. Fields that its reply has no place for are left out."""
    takes, gives = message_class(declared.input_type.full_name), message_class(declared.output_type.full_name)
    request = parse(takes, await rpc.read(SMALL_BODY, queued=declared.name == "RepositoryIndex"))
    fields = await _document(rpc.service.engine, declared.name, request)
    return bytes(ParseDict(fields, gives(), ignore_unknown_fields=True).SerializeToString())


async def _document(engine: Engine, method: str, request: Message) -> dict[str, Any]:
    match method:
        case "ServerLive":
            return {"live": True}
        case "ServerReady":
            return {"ready": engine.ready}
        case "ServerMetadata":
            return descriptions.SERVER
        case "ModelReady":  # clients poll this while a model is on its way, and expect false, not an error
            with suppress(NotFound, Unavailable, LimitExceeded):
                return {"ready": bool(await engine.describe(request.name, request.version or None))}
            return {"ready": False}
        case "ModelMetadata":
            return await descriptions.model_metadata(engine, request.name, request.version or None)
        case "ModelConfig":
            return {"config": await descriptions.model_config(engine, request.name, request.version or None)}
        case "RepositoryIndex":
            _check_repository(request)
            return {"models": await build_index(engine, only_ready=request.ready)}
    if (status := health_of(engine, request.service)) == "SERVICE_UNKNOWN":  # the health check is what remains
        raise NotFound(f"there is no service {request.service[:200]!r}; ask for '', {INFERENCE!r} or {_LIVENESS!r}")
    return {"status": status}


async def _statistics(rpc: Rpc) -> bytes:
    """Built a version at a time, because with thousands of models that takes a while."""
    engine = rpc.service.engine
    request = parse(message_class("inference.ModelStatisticsRequest"), await rpc.read(SMALL_BODY, queued=False))
    keys = await served_versions(engine.catalog, request.name, request.version or None)
    response = message_class("inference.ModelStatisticsResponse")()
    async for entry in triton_statistics(engine.ledger, keys):
        response.model_stats.add(**entry)
    return bytes(response.SerializeToString())


async def _load(rpc: Rpc) -> bytes:
    admin = await rpc.service.management_for(rpc)
    request = await asyncio.to_thread(parse, message_class("inference.RepositoryModelLoadRequest"), await rpc.read())
    _check_repository(request)
    files, config = await asyncio.to_thread(read_load_parameters, values_of(request.parameters), _file_content)
    await admin.load(request.model_name, files, config)
    return b""


async def _unload(rpc: Rpc) -> bytes:
    admin = await rpc.service.management_for(rpc)
    request = parse(message_class("inference.RepositoryModelUnloadRequest"), await rpc.read(SMALL_BODY))
    _check_repository(request)
    await admin.unload(request.model_name)
    return b""


def _file_content(key: str, value: object) -> bytes:
    if not isinstance(value, bytes):
        raise InvalidArgument(f"parameter {reprlib.repr(key)} must be a bytes_param")
    return value


def _check_repository(request: Message) -> None:
    if name := request.repository_name:
        raise InvalidArgument(
            f"repository_name is {name[:200]!r}, but must be empty; the model's name belongs in field 2, as in Triton"
        )


_OWN_ANSWERS = {"ModelStatistics": _statistics, "RepositoryModelLoad": _load, "RepositoryModelUnload": _unload}
_PUBLIC = "Check", "ServerLive", "ServerReady"
METHODS = {
    f"/{service}/{name}": Method(_OWN_ANSWERS.get(name) or partial(_reading, declared), name in _PUBLIC)
    for service in (HEALTH, INFERENCE)
    for name, declared in POOL.FindServiceByName(service).methods_by_name.items()
    if name != "ModelInfer" and not declared.server_streaming
}
