"""Routes that list and change the repository. They read their own bodies, whatever the Content-Type."""

import asyncio
import binascii
import reprlib
from typing import Annotated, Any

from fastapi import Depends, Query, Request, Response

from bytemill.errors import InvalidArgument
from bytemill.http import schemas
from bytemill.http.context import Admin, Asked, Name, TheEngine, TheExchange, parse_document
from bytemill.http.routing import Router
from bytemill.serving.examples import LAYER_REQUESTS
from bytemill.serving.limits import SMALL_BODY, Limit
from bytemill.serving.management.changes import Rollout
from bytemill.serving.management.index import build_index
from bytemill.serving.management.load_request import read_load_parameters
from bytemill.serving.names import check_name
from bytemill.serving.repository.triton_config import TritonConfig
from bytemill.tensors import Array
from bytemill.wire import HEADER_LENGTH, decode_message

_STAGE = Query(description="If true, it answers by number only until promoted.", examples=["false", "true"])
_IF_CHANGED = Query(description="If true, bytes that are served already add no version.", examples=["false", "true"])
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}

router = Router(prefix="/v2/repository", tags=["Repository"])


async def _stage(request: Request, stage: Annotated[str, _STAGE] = "false") -> bool:
    """Anything doubtful is refused, because a version that was meant to be staged would go live."""
    if "staged" in request.query_params or stage.lower() not in _BOOLEANS:
        raise InvalidArgument(f"the query is {reprlib.repr(request.url.query)}, but must be stage=true or stage=false")
    return _BOOLEANS[stage.lower()]


async def _if_changed(if_changed: Annotated[str, _IF_CHANGED] = "false") -> bool:
    if if_changed.lower() not in _BOOLEANS:
        raise InvalidArgument(f"if_changed is {reprlib.repr(if_changed)}, but must be true or false")
    return _BOOLEANS[if_changed.lower()]


Stage = Annotated[bool, Depends(_stage)]
IfChanged = Annotated[bool, Depends(_if_changed)]


@router.post("/index", response_model_exclude_none=True)
@router.takes(schemas.IndexRequest, {"all": {}}, required=False)
async def repository_index(engine: TheEngine, exchange: TheExchange) -> list[schemas.IndexRow]:
    """Every version of every model, and why any of them does not serve."""
    only_ready = parse_document(schemas.IndexRequest, await exchange.read(SMALL_BODY)).ready
    return [schemas.IndexRow(**row) for row in await build_index(engine, only_ready=only_ready)]


@router.put("/layers/{name}", response_model_exclude_none=True)
@router.takes(schemas.LayerRequest, LAYER_REQUESTS, tensors=True)
async def put_layer(admin: Admin, exchange: TheExchange, name: Name, stage: Stage) -> schemas.NewVersion:
    """Store a one-layer model as the next version. Tensors are written as an infer request's inputs are."""
    check_name(name)
    header_length = exchange.number(HEADER_LENGTH.lower().encode())
    body = await exchange.read()
    layer = await asyncio.to_thread(_parse_layer, body, header_length)
    return _new_version(name, await admin.put_layer(name, *layer, stage=stage))


@router.put("/models/{name}", response_model_exclude_none=True)
@router.takes(file=True)
async def put_model(
    admin: Admin, engine: TheEngine, exchange: TheExchange, name: Name, stage: Stage, if_changed: IfChanged
) -> schemas.NewVersion:
    """Store the body, an ONNX file, as the next version: `curl -T model.onnx`."""
    limit = Limit(engine.settings.max_model_size, "--max-model-size")
    return _new_version(name, await admin.put_model(name, exchange.stream(limit), stage=stage, if_changed=if_changed))


@router.delete("/models/{name}/versions/{version}", response_class=Response)
@router.delete("/models/{name}", response_class=Response)
async def delete(admin: Admin, exchange: TheExchange, name: Name, asked: Asked) -> None:
    """Remove one version, or every version."""
    await exchange.read(SMALL_BODY)
    await admin.delete(name, asked)


@router.post("/models/{name}/promote", response_model_exclude_none=True)
@router.takes(schemas.PromoteRequest, {"the newest staged version": {}}, required=False)
async def promote(admin: Admin, exchange: TheExchange, name: Name) -> schemas.NewVersion:
    """Make a staged version the default. Store one first, with `stage=true` on a PUT."""
    version = parse_document(schemas.PromoteRequest, await exchange.read(SMALL_BODY)).version
    return _new_version(name, await admin.promote(name, None if version is None else str(version)))


@router.post("/models/{name}/rollback")
@router.takes(schemas.RollbackRequest, {"to version 1": {"version": "1"}}, required=False)
async def rollback(admin: Admin, exchange: TheExchange, name: Name) -> schemas.ServedVersion:
    """Make an earlier version the default, until a new one arrives. Nothing is deleted."""
    body = await exchange.read(SMALL_BODY)
    version = parse_document(schemas.RollbackRequest, body).version
    number = await admin.roll_back(name, None if version is None else str(version))
    return schemas.ServedVersion(name=name, version=str(number))


@router.post("/models/{name}/load", response_class=Response)
@router.takes(schemas.LoadRequest, {"as stored": {}}, required=False)
async def load(admin: Admin, exchange: TheExchange, name: Name) -> None:
    """Bring a model into memory and serve it, first storing any files that the request holds."""
    body = await exchange.read()
    await admin.load(name, *await asyncio.to_thread(_parse_load, body))


@router.post("/models/{name}/unload", response_class=Response)
async def unload(admin: Admin, exchange: TheExchange, name: Name) -> None:
    """Stop serving a model and free its memory, until it is loaded or stored again."""
    await exchange.read(SMALL_BODY)  # its one parameter concerns ensembles
    await admin.unload(name)


def _new_version(name: str, rollout: Rollout) -> schemas.NewVersion:
    return schemas.NewVersion(
        name=name, version=str(rollout.number), warnings=rollout.warnings, unchanged=None if rollout.changed else True
    )


def _parse_layer(body: bytes, header_length: int | None) -> tuple[str, dict[str, Any], dict[str, Array]]:
    fields, tensors = decode_message(body, header_length, "tensors")
    op, attributes = fields.pop("op", None), fields.pop("attributes", None)
    if fields:
        raise InvalidArgument(f"a layer has op, attributes and tensors, but not {reprlib.repr(next(iter(fields)))}")
    if not isinstance(op, str):
        raise InvalidArgument(f"op is {reprlib.repr(op)}, but must be an operator's name, such as 'conv'")
    if not isinstance(attributes, dict | None):
        raise InvalidArgument(f"attributes is {reprlib.repr(attributes)}, but must be an object")
    return op, attributes or {}, tensors


def _parse_load(body: bytes) -> tuple[dict[int, bytes], TritonConfig]:
    return read_load_parameters(parse_document(schemas.LoadRequest, body).parameters or {}, _from_base64)


def _from_base64(key: str, text: str) -> bytes:
    try:
        return binascii.a2b_base64("".join(text.split()), strict_mode=True)  # `base64` wraps its lines
    except ValueError as error:
        raise InvalidArgument(f"parameter {reprlib.repr(key)} must be base64: {error}") from None
