"""An inference message's tensors as arrays, and arrays as a reply's tensors."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bytemill.errors import InvalidArgument
from bytemill.grpc.messages import Message, values_of
from bytemill.tensors import Array, Shape
from bytemill.wire import datatype_of, dtype_of
from bytemill.wire.binary_data import read_binary, write_binary
from bytemill.wire.messages import check_strings, checked_shape, parameters_of

# The field of InferTensorContents that holds each datatype, and the type of that field's elements.
_FIELDS: dict[str, tuple[str, type[Any]]] = {
    "BOOL": ("bool_contents", np.bool_),
    **dict.fromkeys(("INT8", "INT16", "INT32"), ("int_contents", np.int32)),
    "INT64": ("int64_contents", np.int64),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), ("uint_contents", np.uint32)),
    "UINT64": ("uint64_contents", np.uint64),
    "FP32": ("fp32_contents", np.float32),
    "FP64": ("fp64_contents", np.float64),
    "BYTES": ("bytes_contents", object),
}


def read_inputs(request: Message, raw: Sequence[memoryview] = ()) -> dict[str, Array]:
    """The inputs of a ModelInferRequest by name, from its raw contents or else from their typed ones.

    `raw` has the raw contents, if they were taken out of the message before it was parsed.
    """
    inputs, raw = request.inputs, raw or request.raw_input_contents
    if raw and len(raw) != len(inputs):
        raise InvalidArgument(
            f"raw_input_contents has {len(raw)} entries for {len(inputs)} inputs; send every input raw, or none"
        )
    feeds: dict[str, Array] = {}
    for index, tensor in enumerate(inputs):
        if (name := tensor.name) in feeds:
            raise InvalidArgument(f"tensor {name[:200]!r} is repeated in inputs, but must appear once")
        try:
            feeds[name] = _read(tensor, raw[index] if raw else None)
        except InvalidArgument as error:
            raise InvalidArgument(f"tensor {name[:200]!r}: {error}") from None
    return feeds


def add_outputs(response: Message, tensors: Mapping[str, Array]) -> None:
    """Put tensors in a ModelInferResponse. They are always raw, because tritonclient reads no other form."""
    for name, tensor in tensors.items():
        response.outputs.add(name=name, datatype=datatype_of(tensor.dtype), shape=tensor.shape)
        response.raw_output_contents.append(bytes(write_binary(tensor)))


def _read(tensor: Message, raw: bytes | memoryview | None) -> Array:
    dtype, shape = dtype_of(tensor.datatype), checked_shape(tensor.shape[:])
    check_strings(dtype, shape)
    if tensor.parameters:
        parameters_of({"parameters": values_of(tensor.parameters)})  # refuses shared memory
    if raw is None:
        return _read_typed(tensor.contents, tensor.datatype, dtype, shape)
    if tensor.HasField("contents") and tensor.contents.ListFields():
        raise InvalidArgument("it has both contents and an entry in raw_input_contents; send only one")
    return read_binary(memoryview(raw), dtype, shape, "the size of its raw_input_contents")


def _read_typed(contents: Message, datatype: str, dtype: np.dtype[Any], shape: Shape) -> Array:
    count, filled = math.prod(shape), [field.name for field, _ in contents.ListFields()]
    if not count and not filled:
        return np.empty(shape, dtype)
    if datatype not in _FIELDS:
        raise InvalidArgument(f"{datatype} has no typed contents; send it in raw_input_contents")
    field, wide = _FIELDS[datatype]
    if others := [name for name in filled if name != field]:
        raise InvalidArgument(f"it has {others[0]}, but {datatype} belongs in {field}")
    if len(elements := getattr(contents, field)) != count:
        raise InvalidArgument(f"{field} has {len(elements)} elements, but shape {list(shape)} takes {count}")
    if dtype.kind == "f":  # packed floats are the array's own bytes, which spares a Python object for each
        contents.DiscardUnknownFields()
        return np.frombuffer(contents.SerializeToString()[-count * dtype.itemsize :], dtype).reshape(shape)
    values = np.fromiter(elements, wide, count)
    narrowed = values.astype(dtype, copy=False)
    if narrowed is not values and len(outside := np.flatnonzero(narrowed != values)):
        raise InvalidArgument(f"element {outside[0]} is {values[outside[0]]}, which is out of range for {datatype}")
    return narrowed.reshape(shape)
