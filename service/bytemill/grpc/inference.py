"""ModelInfer: a message, arrays, the queue, a message."""

from collections.abc import Sequence

from bytemill.grpc.messages import Message, message_class, parse, values_of
from bytemill.grpc.outline import check_outline, split_raw
from bytemill.grpc.rpc import Rpc
from bytemill.grpc.tensors import add_outputs, read_inputs
from bytemill.serving.call import Call
from bytemill.serving.classification import SORT_BYTES
from bytemill.serving.engine import Engine
from bytemill.serving.infer_request import InferRequest, request_in, run_request
from bytemill.tensors import Tensors
from bytemill.wire.json_objects import MAX_OUTLINE_BYTES

_Request, _Response = message_class("inference.ModelInferRequest"), message_class("inference.ModelInferResponse")

# The event loop reads or sorts this many bytes of elements one by one, or copies this many, in under a millisecond.
_INLINE_ELEMENTS, _INLINE_RAW = 32 * 1024, 2**20
_FEW_FIELDS = 32


async def infer(rpc: Rpc) -> bytes:
    """The serialized reply to a ModelInfer call."""
    return await infer_into(rpc, response := _Response(), response)


async def infer_into(rpc: Rpc, reply: Message, response: Message) -> bytes:
    """Fill in `response`, and serialize `reply`, which is either the same message or the one that holds it."""
    engine, call = rpc.service.engine, rpc.call
    call.is_inference = True
    request = await _read(engine, call, await rpc.read())
    outputs = await run_request(engine, call, request)
    began, version = call.clock.now(), call.version
    assert version is not None
    response.model_name, response.model_version, response.id = version.name, str(version.number), call.id or ""
    labels, sorted_bytes = {}, 0
    if request.outputs:
        outputs = {name: outputs[name] for name in request.outputs}
        if classified := [outputs[name] for name, wanted in request.outputs.items() if wanted.classes]:
            labels, sorted_bytes = await engine.labels(call), sum(one.size for one in classified) * SORT_BYTES

    def encode(outputs: Tensors) -> bytes:
        add_outputs(response, request.as_wanted(outputs, version, labels))
        return bytes(reply.SerializeToString())

    size = sum(tensor.nbytes for tensor in outputs.values())
    call.hold(3 * size + sorted_bytes)  # the arrays, the message and its bytes
    if size <= _INLINE_RAW and sorted_bytes <= _INLINE_ELEMENTS:
        body = encode(outputs)
    else:
        body = await call.run_in(engine.codec, encode, outputs)
    call.spent("encode", began)
    call.response_bytes = len(body)
    return body


async def _read(engine: Engine, call: Call, body: bytes) -> InferRequest:
    began = call.clock.now()
    raw: Sequence[memoryview] = ()
    if len(body) <= MAX_OUTLINE_BYTES:
        message = parse(_Request, body)
    else:
        message, raw = await call.run_in(engine.codec, _parse_large, body)
    call.name, call.asked, call.id = message.model_name, message.model_version or None, message.id or None
    if len(body) <= _INLINE_ELEMENTS or (len(body) <= _INLINE_RAW and _is_mostly_raw(message)):
        request = _request_in(message)
    else:
        request = await call.run_in(engine.codec, _request_in, message, raw)
        call.hold(sum(tensor.nbytes for tensor in request.feeds.values()))
    call.spent("decode", began)
    return request


def _parse_large(body: bytes) -> tuple[Message, list[memoryview]]:
    check_outline(body)
    rest, raw = split_raw(body)
    return parse(_Request, rest), raw


def _is_mostly_raw(message: Message) -> bool:
    fields = len(message.inputs) + len(message.outputs) + len(message.parameters)
    return bool(message.raw_input_contents) and fields <= _FEW_FIELDS


def _request_in(message: Message, raw: Sequence[memoryview] = ()) -> InferRequest:
    feeds = read_inputs(message, raw)
    if not (message.outputs or message.parameters):
        return InferRequest(feeds, {}, binary=True, id=message.id or None)
    outputs = [{"name": output.name, "parameters": values_of(output.parameters)} for output in message.outputs]
    return request_in(
        {"id": message.id or None, "parameters": values_of(message.parameters), "outputs": outputs}, feeds
    )
