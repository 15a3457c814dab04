"""The infer route: bytes, array views, the queue, bytes."""

from functools import lru_cache
from typing import Any

import numpy as np

from bytemill.errors import InvalidArgument, LimitExceeded
from bytemill.http import schemas
from bytemill.http.context import TheEngine, TheExchange
from bytemill.http.dialects.bodies import check_takes_images
from bytemill.http.exchange import JSON, Exchange, Headers, Reply
from bytemill.http.infer_request import RequestParser, parse_raw_request, parse_request
from bytemill.http.routing import BYTES, Router
from bytemill.inputs.image_files import looks_like_image
from bytemill.inputs.image_settings import IMAGE_INPUT
from bytemill.inputs.labels import ClassNames
from bytemill.serving.call import Call
from bytemill.serving.classification import SORT_BYTES
from bytemill.serving.engine import Engine
from bytemill.serving.examples import EDGES_REQUEST
from bytemill.serving.infer_request import InferRequest, Wanted, run_request
from bytemill.serving.repository.version import Version
from bytemill.serving.settings import format_size
from bytemill.tensors import Shape, Tensors
from bytemill.wire import HEADER_LENGTH, encode_message
from bytemill.wire.binary_data import write_binary

_HEADER_LENGTH = HEADER_LENGTH.lower().encode()
_BINARY = (b"content-type", b"application/octet-stream")
_AS_BINARY, _AS_JSON = Wanted(binary=True), Wanted(binary=False)

# The event loop reads or writes this much JSON, or copies this many bytes, in about a third of a millisecond.
_INLINE_TEXT, _INLINE_BINARY = 64 * 1024, 2 * 2**20
# The longest JSON number with its comma, by the element's size in bytes.
_TEXT_BYTES = {1: 6, 2: 16, 4: 16, 8: 25}

router = Router(prefix="/v2/models", tags=["Inference"], inference=True)
_parser = RequestParser()
_OUTPUTS: dict[int | str, dict[str, object]] = {200: {"description": "The outputs.", "content": BYTES}}


@router.post(
    "/{name}/versions/{version}/infer",
    operation_id="infer_version",
    response_model=schemas.InferReply,
    responses=_OUTPUTS,
)
@router.post("/{name}/infer", operation_id="infer", response_model=schemas.InferReply, responses=_OUTPUTS)
@router.takes(schemas.InferRequest, {"edges": EDGES_REQUEST}, tensors=True)
async def infer(engine: TheEngine, exchange: TheExchange) -> Reply:
    """Run a model. Tensors travel as JSON or in binary, and the body may be gzip or deflate."""
    call = exchange.call
    request = await _read(engine, exchange)
    outputs = await run_request(engine, call, request)
    return _write_plain(call, request, outputs) or await _write(engine, call, request, outputs)


async def _read(engine: Engine, exchange: Exchange) -> InferRequest:
    call, header_length = exchange.call, exchange.number(_HEADER_LENGTH)
    body = await exchange.read()
    if header_length == 0:
        model = await engine.open(call)
        try:
            return parse_raw_request(body, model.inputs)
        except InvalidArgument:
            if looks_like_image(body):
                check_takes_images(call, model)
            raise
    if header_length is None and looks_like_image(body):
        check_takes_images(call, await engine.open(call))
        return InferRequest({IMAGE_INPUT: np.array([body], object)}, {}, binary=False)
    began = call.clock.now()
    if (header_length or len(body)) <= _INLINE_TEXT:
        request = _parser.parse(body, header_length)
    else:
        first = body.find(b"B", 0, header_length)  # numbers have none, and one byte is found ten times as fast
        if first >= 0 and body.find(b'BYTES"', first, header_length) >= 0:
            call.hold(2 * len(body))  # texts are copied out of it
        request = await call.run_in(engine.codec, parse_request, body, header_length)
        call.hold(sum(tensor.nbytes for tensor in request.feeds.values()))
    call.spent("decode", began)
    return request


def _write_plain(call: Call, request: InferRequest, outputs: Tensors) -> Reply | None:
    """The usual small reply, which is quicker to make because its JSON header repeats: all the outputs, in binary."""
    if request.outputs or not request.binary or request.id is not None:
        return None
    began, version, specs, size = call.clock.now(), call.version, [], 0
    for name, tensor in outputs.items():
        specs.append((name, tensor.dtype, tensor.shape))
        size += _INLINE_TEXT if tensor.dtype.kind not in "biuf" else tensor.nbytes
    if size >= _INLINE_TEXT:
        return None
    assert version is not None
    call.hold(size)
    header, headers = _plain_header(version.name, version.number, *specs)
    body = b"".join([header, *map(write_binary, outputs.values())])
    call.spent("encode", began)
    return Reply(body, headers)


@lru_cache(256)
def _plain_header(name: str, number: int, *specs: tuple[str, np.dtype[Any], Shape]) -> tuple[bytes, Headers]:
    blanks = {output: np.zeros(shape, dtype) for output, dtype, shape in specs}
    body, length = encode_message({"model_name": name, "model_version": str(number)}, "outputs", blanks, blanks)
    return body[:length], (_BINARY, (_HEADER_LENGTH, b"%d" % (length or 0)))


async def _write(engine: Engine, call: Call, request: InferRequest, outputs: Tensors) -> Reply:
    began, version = call.clock.now(), call.version
    assert version is not None
    wanted = request.outputs or dict.fromkeys(outputs, _AS_BINARY if request.binary else _AS_JSON)
    text_bytes, binary_bytes = _reply_sizes(wanted, outputs)
    labels = {}
    if request.outputs and any(form.classes for form in wanted.values()):
        labels = await engine.labels(call)
    if text_bytes <= _INLINE_TEXT and binary_bytes <= _INLINE_BINARY:
        call.hold(text_bytes + binary_bytes)
        body, header_length = _encode(request, version, wanted, outputs, labels)
    else:
        _check_text(text_bytes, engine.settings.max_request_memory)
        call.hold(text_bytes + binary_bytes + sum(tensor.nbytes for tensor in outputs.values()))
        body, header_length = await call.run_in(engine.codec, _encode, request, version, wanted, outputs, labels)
    call.spent("encode", began)
    return Reply(body, (JSON,) if header_length is None else (_BINARY, (_HEADER_LENGTH, b"%d" % header_length)))


def _check_text(size: int, most: int) -> None:
    if size > most:
        raise LimitExceeded(
            f"writing the reply as text could take {format_size(size)}, but --max-request-memory is "
            f"{format_size(most)}; ask for binary outputs, or send smaller inputs"
        )


def _reply_sizes(wanted: dict[str, Wanted], outputs: Tensors) -> tuple[int, int]:
    """At most how many bytes the outputs take as text, and how many in binary."""
    text_bytes = binary_bytes = 0
    for name, (binary, classes) in wanted.items():
        tensor = outputs[name]
        if classes:
            text_bytes += tensor.size * SORT_BYTES
        elif binary:
            binary_bytes += tensor.nbytes
        else:
            text_bytes += tensor.size * _TEXT_BYTES[tensor.itemsize]
    return text_bytes, binary_bytes


def _encode(
    request: InferRequest, version: Version, wanted: dict[str, Wanted], outputs: Tensors, labels: dict[str, ClassNames]
) -> tuple[bytes, int | None]:
    fields = {"model_name": version.name, "model_version": str(version.number)}
    if request.id is not None:
        fields["id"] = request.id
    in_binary = [name for name, form in wanted.items() if form.binary]
    return encode_message(fields, "outputs", request.as_wanted(outputs, version, labels), in_binary)
