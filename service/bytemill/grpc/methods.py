"""The calls other than inference. Each takes the request's message, and returns the fields of its reply."""

import asyncio
import reprlib
from collections.abc import Awaitable, Callable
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
from bytemill.serving.telemetry.statistics import served_versions, triton_statistics, versions_of

Fields = dict[str, Any]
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


async def _check(engine: Engine, request: Message) -> Fields:
    if (status := health_of(engine, request.service)) == "SERVICE_UNKNOWN":
        raise NotFound(f"there is no service {request.service[:200]!r}; ask for '', {INFERENCE!r} or {_LIVENESS!r}")
    return {"status": status}


async def _server_live(engine: Engine, request: Message) -> Fields:
    return {"live": True}


async def _server_ready(engine: Engine, request: Message) -> Fields:
    return {"ready": engine.ready}


async def _server_metadata(engine: Engine, request: Message) -> Fields:
    return descriptions.SERVER


async def _model_ready(engine: Engine, request: Message) -> Fields:
    """Clients poll this while a model is on its way, and expect false, not an error, until it is there."""
    try:
        await engine.describe(request.name, request.version or None)
    except (NotFound, Unavailable, LimitExceeded):
        return {"ready": False}
    return {"ready": True}


async def _model_metadata(engine: Engine, request: Message) -> Fields:
    return await descriptions.model_metadata(engine, request.name, request.version or None)


async def _model_config(engine: Engine, request: Message) -> Fields:
    return {"config": await descriptions.model_config(engine, request.name, request.version or None)}


async def _index(engine: Engine, request: Message) -> Fields:
    _check_repository(request)
    return {"models": [row for row in await build_index(engine) if row["state"] == "READY" or not request.ready]}


async def _statistics(rpc: Rpc) -> bytes:
    """Built a version at a time, because with thousands of models that takes a while."""
    engine = rpc.service.engine
    request = parse(message_class("inference.ModelStatisticsRequest"), await rpc.read(SMALL_BODY, queued=False))
    if request.name:
        keys = versions_of(engine.catalog, request.name, request.version or None)
    else:
        keys = await served_versions(engine.catalog)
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


def _reading(
    service: str,
    name: str,
    describe: Callable[[Engine, Message], Awaitable[Fields]],
    *,
    public: bool = False,
    queued: bool = False,
) -> tuple[str, Method]:
    """The path and the method for a call that only reads. Fields that its reply has no place for are left out."""
    declared = POOL.FindServiceByName(service).methods_by_name[name]
    takes, gives = message_class(declared.input_type.full_name), message_class(declared.output_type.full_name)

    async def answer(rpc: Rpc) -> bytes:
        fields = await describe(rpc.service.engine, parse(takes, await rpc.read(SMALL_BODY, queued=queued)))
        return bytes(ParseDict(fields, gives(), ignore_unknown_fields=True).SerializeToString())

    return f"/{service}/{name}", Method(answer, public)


METHODS = dict(
    [
        _reading(HEALTH, "Check", _check, public=True),
        _reading(INFERENCE, "ServerLive", _server_live, public=True),
        _reading(INFERENCE, "ServerReady", _server_ready, public=True),
        _reading(INFERENCE, "ServerMetadata", _server_metadata),
        _reading(INFERENCE, "ModelReady", _model_ready),
        _reading(INFERENCE, "ModelMetadata", _model_metadata),
        _reading(INFERENCE, "ModelConfig", _model_config),
        _reading(INFERENCE, "RepositoryIndex", _index, queued=True),
        (f"/{INFERENCE}/ModelStatistics", Method(_statistics)),
        (f"/{INFERENCE}/RepositoryModelLoad", Method(_load)),
        (f"/{INFERENCE}/RepositoryModelUnload", Method(_unload)),
    ]
)
