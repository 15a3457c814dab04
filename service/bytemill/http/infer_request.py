"""Reading an inference request's body."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from cachetools import FIFOCache

from bytemill.errors import InvalidArgument
from bytemill.serving.infer_request import InferRequest, request_in
from bytemill.tensors import Shape, TensorSpec
from bytemill.wire import HEADER_LENGTH, datatype_of, decode_message
from bytemill.wire.binary_data import read_binary

_REMEMBERED_HEADERS, _REMEMBERED_HEADER_BYTES = 256, 2048
_Place = tuple[str, Shape, np.dtype[Any], int]  # a tensor's name, shape and type, and its offset in the body


class RequestParser:
    """`parse_request`, with a memory: a client that sends binary tensors mostly repeats its JSON header."""

    def __init__(self) -> None:
        self._known: FIFOCache[tuple[bytes, int], tuple[InferRequest, list[_Place]]] = FIFOCache(_REMEMBERED_HEADERS)

    def parse(self, body: bytes, header_length: int | None) -> InferRequest:
        """Read a body in JSON, binary or both."""
        if header_length is None or header_length >= min(len(body), _REMEMBERED_HEADER_BYTES):
            return parse_request(body, header_length)
        key = body[:header_length], len(body)
        try:
            request, places = self._known[key]
        except KeyError:
            pass
        else:
            feeds = {name: np.ndarray(shape, dtype, body, start) for name, shape, dtype, start in places}
            return InferRequest(feeds, request.outputs, request.binary, None, request.timeout)
        request = parse_request(body, header_length)
        places, start = [], header_length
        for name, tensor in request.feeds.items():
            places.append((name, tensor.shape, tensor.dtype, start))
            start += tensor.nbytes
        # Only binary numbers are plain views of the body. A header with an id will not come again.
        if request.id is None and start == len(body) and all(dtype.kind in "iuf" for _, _, dtype, _ in places):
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
