"""The client's side of the wire: arrays into request bodies, and replies into arrays."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import httpx
import numpy as np

from bytemill.errors import InvalidArgument
from bytemill.tensors import Array, TensorSpec
from bytemill.wire import HEADER_LENGTH, decode_message, dtype_of, encode_message

JSON_CONTENT = {"Content-Type": "application/json"}
BINARY_CONTENT = {"Content-Type": "application/octet-stream"}

Input = Array | str | bytes | Sequence[str | bytes]
"""A tensor, or the texts or files of a BYTES input."""

Request = tuple[bytes, Mapping[str, str]]
"""A body and its headers."""


def infer_request(
    inputs: Mapping[str, Input],
    *,
    outputs: Sequence[str] = (),
    classification: int = 0,
    timeout: float | None = None,
    parameters: Mapping[str, Any] | None = None,
    binary: bool = True,
) -> Request:
    """An infer request whose tensors, and those of its reply, are all binary or all JSON."""
    if not isinstance(inputs, Mapping):
        raise InvalidArgument(f"inputs is a {type(inputs).__name__}, but must map each input's name to an array")
    if classification and not outputs:
        raise InvalidArgument("classification needs `outputs`, naming the outputs to classify")
    parameters = dict(parameters or {})
    if binary:
        parameters["binary_data_output"] = True
    if timeout is not None:
        parameters["timeout"] = max(1, round(timeout * 1e6))
    fields: dict[str, Any] = {"parameters": parameters} if parameters else {}
    if outputs:
        extra = {"parameters": {"classification": classification}} if classification else {}
        fields["outputs"] = [{"name": name, **extra} for name in ([outputs] if isinstance(outputs, str) else outputs)]
    return _request(fields, "inputs", inputs, binary=binary)


def layer_request(op: str, attributes: Mapping[str, Any], tensors: Mapping[str, Array]) -> Request:
    """A layer's PUT. Attributes may be given as they would be to its constructor."""
    plain, tensors = {}, dict(tensors)
    for name, value in attributes.items():
        if isinstance(value, np.dtype | type):
            plain[name] = np.dtype(value).name
        elif _is_beyond_json(value):
            tensors[name] = np.asarray(value, np.float32)
        else:
            plain[name] = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return _request({"op": op, "attributes": plain}, "tensors", tensors, binary=True)


def read_outputs(response: httpx.Response) -> dict[str, Array]:
    """An infer reply's tensors, as arrays that the caller owns."""
    length = response.headers.get(HEADER_LENGTH)
    message = decode_message(response.content, None if length is None else int(length), "outputs", reply=True)
    return {name: np.require(tensor, requirements=("ALIGNED", "WRITEABLE")) for name, tensor in message.tensors.items()}


def tensor_specs(entries: Iterable[Mapping[str, Any]]) -> list[TensorSpec]:
    """The `inputs` or `outputs` of a model's metadata."""
    return [
        TensorSpec(entry["name"], dtype_of(entry["datatype"]), tuple(map(int, entry["shape"]))) for entry in entries
    ]


def _is_beyond_json(value: object) -> bool:
    numbers = np.ravel(np.asarray(value, dtype=object))
    return any(isinstance(number, float | np.floating) and not np.isfinite(number) for number in numbers)


def _as_array(value: Input) -> Array:
    """NumPy's own strings would lose their trailing NULs, and each take the room of the longest."""
    first: object = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    return np.array(value, object, ndmin=1) if isinstance(first, str | bytes) else np.asarray(value)


def _request(fields: Mapping[str, Any], key: str, tensors: Mapping[str, Input], *, binary: bool) -> Request:
    arrays = {name: _as_array(tensor) for name, tensor in tensors.items()}
    try:
        body, length = encode_message(fields, key, arrays, binary=arrays if binary else ())
    except UnicodeEncodeError as error:
        raise InvalidArgument(f"a text is not valid Unicode at {error.start}: {error.reason}") from None
    return body, JSON_CONTENT if length is None else {**BINARY_CONTENT, HEADER_LENGTH: str(length)}
