"""Reading an inference request's body."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bytemill.errors import InvalidArgument
from bytemill.serving.infer_request import InferRequest, request_in
from bytemill.tensors import Shape, TensorSpec
from bytemill.wire import HEADER_LENGTH, datatype_of, decode_message
from bytemill.wire.binary_data import read_binary
from bytemill.wire.json_data import read_text
from bytemill.wire.messages import outline_of

_REMEMBERED, _REMEMBERED_BYTES = 256, 2048
_Place = tuple[str, Shape, np.dtype[Any], int]  # a tensor's name, shape and type, and its offset in the body


class RequestParser:
    """`parse_request`, with a memory: a client mostly repeats everything but its tensors' numbers."""

    def __init__(self) -> None:
        # By a binary body's header and length, or by a JSON body's outline and 0.
        self._known: dict[tuple[bytes, int], tuple[InferRequest, list[_Place]]] = {}

    def parse(self, body: bytes, header_length: int | None) -> InferRequest:
        """Read a body in JSON, binary or both."""
        if header_length is None:
            outline, spans = outline_of(body, len(body))
            key = outline, 0
        else:
            key = body[:header_length], len(body)
        if (known := self._known.get(key)) is None or (header_length or 0) > len(body):
            return self._learn(key, body, header_length)
        request, places = known
        if header_length is not None:
            feeds = {name: np.ndarray(shape, dtype, body, start) for name, shape, dtype, start in places}
        else:
            try:
                feeds = {
                    name: read_text(body, *span, dtype, shape, False)
                    for (name, shape, dtype, _), span in zip(places, spans, strict=True)
                }
            except ValueError:
                return parse_request(body, None)  # which says what is wrong
        return InferRequest(feeds, request.outputs, request.binary, None, request.timeout, request.options)

    def _learn(self, key: tuple[bytes, int], body: bytes, header_length: int | None) -> InferRequest:
        request = parse_request(body, header_length)
        if request.id is not None or len(key[0]) > _REMEMBERED_BYTES:  # an id will not come again
            return request
        places, start = [], header_length or 0
        for name, tensor in request.feeds.items():
            places.append((name, tensor.shape, tensor.dtype, start))
            start += tensor.nbytes
        if header_length is None:  # each `data` was cut out of the outline, and is an input's
            is_plain = b"\\" not in body and b'"data"' not in key[0] and body.count(b'"data"') == len(places)
        else:  # the inputs are views of the body
            is_plain = start == len(body)
        if is_plain and all(dtype.kind in "iuf" for _, _, dtype, _ in places):
            if len(self._known) == _REMEMBERED:
                del self._known[next(iter(self._known))]
            self._known[key] = replace(request, feeds={}), places
        return request


def parse_request(body: bytes, header_length: int | None) -> InferRequest:
    """Read a body in JSON, binary or both."""
    return request_in(*decode_message(body, header_length, "inputs"))


def parse_raw_request(body: bytes, inputs: Sequence[TensorSpec]) -> InferRequest:
    """Read a body that is the bytes of the model's only input. Its length settles one free axis."""
    if len(inputs) != 1:
        raise InvalidArgument(f"{HEADER_LENGTH} is 0, which needs a model with one input; this has {len(inputs)}")
    name, dtype, declared = inputs[0]
    if dtype.hasobject and declared in ((-1,), (1,)):  # the body is one text or file, with no length before it
        return InferRequest({name: np.array([body], object)}, {}, binary=True)
    shape = list(declared)
    if shape.count(-1) > 1 and shape[0] == -1:
        shape[0] = 1
    if shape.count(-1) > 1:
        raise InvalidArgument(
            f"{HEADER_LENGTH} is 0, but the body's length cannot settle the free axes of {list(declared)}; "
            "send the shape in a JSON header"
        )
    step = abs(math.prod(shape)) * dtype.itemsize
    if -1 in shape:
        shape[shape.index(-1)] = len(body) // (step or 1)
    if len(body) != math.prod(shape) * dtype.itemsize:
        wanted = f"{datatype_of(dtype)} {list(declared)}"
        raise InvalidArgument(f"the body has {len(body)} bytes, which do not fill {name!r}: {wanted}")
    return InferRequest({name: read_binary(memoryview(body), dtype, tuple(shape))}, {}, binary=True)
