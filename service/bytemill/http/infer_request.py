"""What an inference request asks for, beyond its tensors."""

import math
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from cachetools import FIFOCache

from bytemill.errors import InvalidArgument
from bytemill.serving.text_checks import text_options_in
from bytemill.serving.texts import DEFAULT_OPTIONS, TextOptions
from bytemill.tensors import Array, Shape, TensorSpec
from bytemill.wire import HEADER_LENGTH, datatype_of, decode_message
from bytemill.wire.binary_data import read_binary
from bytemill.wire.messages import parameters_of

_REMEMBERED_HEADERS, _REMEMBERED_HEADER_BYTES = 256, 2048
_Place = tuple[str, Shape, np.dtype[Any], int]  # a tensor's name, shape and type, and its offset in the body


class Wanted(NamedTuple):
    """The form in which an output is asked for."""

    binary: bool
    classes: int = 0


@dataclass(slots=True)
class InferRequest:
    """With no `outputs` named, all are wanted, in the form that `binary` says."""

    feeds: dict[str, Array]
    outputs: dict[str, Wanted]
    binary: bool
    id: str | None = None
    timeout: int = 0  # microseconds; 0 for none
    text_options: TextOptions = DEFAULT_OPTIONS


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
    fields, feeds = decode_message(body, header_length, "inputs")
    parameters = parameters_of(fields)
    binary = _flag(parameters, "binary_data_output", default=False)
    if not isinstance(identifier := fields.get("id"), str | None):
        raise InvalidArgument(f"id is {reprlib.repr(identifier)}, but must be a string")
    request = InferRequest(
        feeds, _outputs(fields.get("outputs"), binary), binary, identifier, _count(parameters, "timeout")
    )
    if parameters and any(tensor.dtype.hasobject for tensor in feeds.values()):
        request.text_options = text_options_in(parameters)
    return request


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


def check_outputs(request: InferRequest, outputs: Sequence[TensorSpec]) -> None:
    """Refuse a request for an output that the model lacks."""
    names = [spec.name for spec in outputs]
    for name in request.outputs:
        if name not in names:
            raise InvalidArgument(f"there is no output {name[:200]!r}; the model gives {names}")


def _outputs(entries: object, binary: bool) -> dict[str, Wanted]:
    outputs: dict[str, Wanted] = {}
    if entries is None:
        return outputs
    if not isinstance(entries, list):
        raise InvalidArgument(f"outputs is {reprlib.repr(entries)}, but must be an array")
    for entry in entries:
        if not isinstance(entry, dict) or not isinstance(name := entry.get("name"), str):
            raise InvalidArgument("each of outputs must be an object with a name")
        if name in outputs:
            raise InvalidArgument(f"output {name[:200]!r} is repeated, but must appear once")
        parameters = parameters_of(entry)
        outputs[name] = Wanted(_flag(parameters, "binary_data", default=binary), _count(parameters, "classification"))
    return outputs


def _flag(parameters: Mapping[str, Any], name: str, *, default: bool) -> bool:
    if type(value := parameters.get(name, default)) is not bool:
        raise InvalidArgument(f"parameter {name} is {reprlib.repr(value)}, but must be true or false")
    return value


def _count(parameters: Mapping[str, Any], name: str) -> int:
    value = parameters.get(name, 0)
    if type(value) not in (int, float) or not 0 <= value < 2**64 or value % 1:
        raise InvalidArgument(f"parameter {name} is {reprlib.repr(value)}, but must be a whole number, 0 or more")
    return int(value)
