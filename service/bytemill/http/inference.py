"""The infer route: bytes, array views, the queue, bytes.

It bypasses FastAPI's routing and validation, which would take longer than a small model does.
"""

import time
from concurrent.futures import ThreadPoolExecutor

from bytemill.errors import LimitExceeded
from bytemill.http.classification import top_classes
from bytemill.http.compression import compress, reply_coding
from bytemill.http.exchange import JSON, Exchange, Limit
from bytemill.http.infer_request import (
    InferRequest,
    RequestParser,
    Wanted,
    check_outputs,
    parse_raw_request,
    parse_request,
)
from bytemill.serving.admission import Ticket
from bytemill.serving.batching import Tensors
from bytemill.serving.call import Call
from bytemill.serving.engine import Engine
from bytemill.serving.repository.catalog import Version
from bytemill.serving.settings import format_size
from bytemill.wire import HEADER_LENGTH, encode_message

_HEADER_LENGTH = HEADER_LENGTH.lower().encode()
_BINARY = (b"content-type", b"application/octet-stream")
_TIMING = b"decode;dur=%.3f, queue;dur=%.3f, compute;dur=%.3f, encode;dur=%.3f, total;dur=%.3f"

# The event loop reads or writes this much JSON, or copies this many bytes, in about a third of a millisecond.
_INLINE_TEXT, _INLINE_BINARY = 64 * 1024, 2 * 2**20
# The longest JSON number with its comma, by the element's size in bytes.
_TEXT_BYTES = {1: 6, 2: 16, 4: 16, 8: 25}
_SORT_BYTES = 16  # for each element, while classifying


class Inference:
    """Answers inference requests for one worker."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._limit = Limit(engine.settings.max_request_size, "--max-request-size")
        self._parser = RequestParser()
        # The codec holds the interpreter, so more threads would only slow the event loop. The second
        # keeps one huge body from holding up all the others.
        self._codec = ThreadPoolExecutor(2, "codec")

    async def answer(self, exchange: Exchange, name: str, asked: str | None, call: Call) -> None:
        """Read the request, run it and reply. A refusal is raised."""
        engine = self._engine
        with engine.admission.admit(name, exchange.declared_size(self._limit)) as ticket:
            request = await self._read(exchange, name, asked, ticket, call)
            call.id = request.id
            if request.timeout:
                call.deadline = call.began + 1000 * request.timeout
            version = call.version = engine.choose(name, asked)
            if request.outputs and version.signature:
                check_outputs(request, version.signature.outputs)
            outputs = await engine.infer(version, asked, request.feeds, call)
            request.feeds.clear()
            body, headers = await self._write(exchange, request, call.version, outputs, ticket, call)
            del outputs
            times = call.decode_time, call.queue_time, call.compute_time, call.encode_time, call.elapsed
            headers.append((b"server-timing", _TIMING % tuple([nanoseconds / 1e6 for nanoseconds in times])))
            call.response_bytes = len(body)
            call.record(engine.ledger)  # before the reply, so that whoever has an answer finds it counted
            await exchange.reply(200, body, headers)

    async def _read(self, exchange: Exchange, name: str, asked: str | None, ticket: Ticket, call: Call) -> InferRequest:
        header_length = exchange.number(_HEADER_LENGTH)
        body = await exchange.read(self._limit, ticket)
        call.request_bytes = len(body)
        if header_length == 0:
            _, signature = await self._engine.describe(name, asked)
            return parse_raw_request(body, signature.inputs)
        began = time.monotonic_ns()
        if (header_length or len(body)) <= _INLINE_TEXT:
            request = self._parser.parse(body, header_length)
        else:
            request = await call.run_in(self._codec, parse_request, body, header_length)
            ticket.grow(sum(tensor.nbytes for tensor in request.feeds.values()))
        call.decode_time = time.monotonic_ns() - began
        return request

    async def _write(
        self, exchange: Exchange, request: InferRequest, version: Version, outputs: Tensors, ticket: Ticket, call: Call
    ) -> tuple[bytes, list[tuple[bytes, bytes]]]:
        began = time.monotonic_ns()
        if request.outputs and version.signature:  # again: it may have been unknown, or another version's
            check_outputs(request, version.signature.outputs)
        wanted = request.outputs or dict.fromkeys(outputs, Wanted(request.binary))
        text_bytes, binary_bytes = _reply_sizes(wanted, outputs)
        labels = {}
        if request.outputs and any(form.classes for form in wanted.values()):
            labels = await self._engine.labels(version)
        if text_bytes <= _INLINE_TEXT and binary_bytes <= _INLINE_BINARY:
            ticket.grow(text_bytes + binary_bytes)
            body, header_length = _encode(request.id, version, wanted, outputs, labels)
        else:
            self._check_text(text_bytes)
            ticket.grow(text_bytes + binary_bytes + sum(tensor.nbytes for tensor in outputs.values()))
            body, header_length = await call.run_in(self._codec, _encode, request.id, version, wanted, outputs, labels)
        headers = [JSON] if header_length is None else [_BINARY, (_HEADER_LENGTH, b"%d" % header_length)]
        if coding := reply_coding(exchange.headers.get(b"accept-encoding"), len(body)):
            body = await call.run_in(self._codec, compress, body, coding)
            headers.append((b"content-encoding", coding))
        call.encode_time = time.monotonic_ns() - began
        return body, headers

    def _check_text(self, size: int) -> None:
        if size > (most := self._engine.settings.max_request_memory):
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
            text_bytes += tensor.size * _SORT_BYTES
        elif binary:
            binary_bytes += tensor.nbytes
        else:
            text_bytes += tensor.size * _TEXT_BYTES[tensor.itemsize]
    return text_bytes, binary_bytes


def _encode(
    identifier: str | None, version: Version, wanted: dict[str, Wanted], outputs: Tensors, labels: dict[str, list[str]]
) -> tuple[bytes, int | None]:
    fields = {"model_name": version.name, "model_version": str(version.number)}
    if identifier is not None:
        fields["id"] = identifier
    tensors, in_binary = {}, []
    for name, (binary, classes) in wanted.items():
        tensors[name] = top_classes(outputs[name], classes, labels.get(name, ())) if classes else outputs[name]
        if binary:
            in_binary.append(name)
    return encode_message(fields, "outputs", tensors, in_binary)
